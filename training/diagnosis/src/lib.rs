//! Decides whether a process leaks, where, why, and what would stop it.
//!
//! It runs in the training process at step boundaries, and knows libtorch only through [`Subject`].
//! Floors of per-site counts say *that* something grows; a snapshot, taken only then, says *why*.
//!
//! This crate is internal. Programs depend on `leaktop`, whose API is the stable one.

mod budget;
mod cases;
pub mod census;
mod conclusions;
mod detectors;
mod diagnoser;
mod fixes;
mod floor;
mod forecast;
mod growth;
mod heap;
mod holder;
mod ignores;
pub mod job;
mod leak;
mod lookout;
mod notes;
mod outcomes;
mod outside;
mod policy;
pub mod post_mortem;
mod review;
mod safety;
pub mod snapshot;
mod subject;
mod urgent;

pub use self::cases::remember_source;
pub use self::conclusions::{Conclusions, first_id};
pub use self::diagnoser::{Change, Diagnoser};
pub use self::growth::StepExtras;
pub use self::holder::{Contents, Grower, Holder, Keeper, Keeping, Kept, Lifespan, Search, Store};
pub use self::subject::{Enforced, FixId, HeapLook, Leaf, Objects, Optimizers, Order, Subject};
pub use self::urgent::Climb;
