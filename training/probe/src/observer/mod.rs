//! The part of the probe that runs inside every operator, on whichever thread that is.
//!
//! It never waits for the ledger, and never holds a lock while it needs Python's or drops a reference.

pub mod callbacks;
mod guesses;
mod locator;
pub mod mute;
pub mod nursery;
pub mod scope;
mod shared;
mod shells;
pub mod taint;
mod thread;

pub use self::shared::Observer;
