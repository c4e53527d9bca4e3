//! The part of the probe that runs inside every operator, on whichever thread that is.
//!
//! It never waits for the ledger, and never holds a lock while it needs Python's or drops a reference.

pub mod callbacks;
pub mod calls;
pub mod churn;
mod guesses;
pub mod held_over;
mod level;
mod locator;
pub mod loops;
mod made;
pub mod meter;
pub mod mute;
pub mod nursery;
mod out_of_memory;
pub mod scope;
mod shapes;
mod shared;
mod storages;
mod switch;
pub mod taint;
mod thread;

pub use self::shared::Observer;
