//! Decides whether a process leaks, where, why, and what would stop it.
//!
//! It runs in the training process at step boundaries, and knows libtorch only through [`Subject`].
//!
//! ```text
//! samples ─▶ series ─▶ trend ─▶ case ─▶ explanation ─▶ finding
//! ```
//!
//! This crate is internal. Programs depend on `leaktop`, whose API is the stable one.

mod advice;
mod cases;
pub mod census;
mod diagnoser;
mod explain;
mod fixes;
mod forecast;
mod holder;
mod ignores;
pub mod job;
mod notes;
mod policy;
pub mod post_mortem;
mod schedule;
mod series;
pub mod snapshot;
mod sources;
mod subject;
pub mod timeline;
mod tracing;

pub use self::diagnoser::{Change, Diagnoser};
pub use self::holder::{
    ContainerGrowth, Contents, Holder, HolderKind, Kept, Limit, LimitBasis, Ownership, Search, Store, Upkeep,
};
pub use self::series::{RapidGrowth, StepExtras};
pub use self::sources::remember_source;
pub use self::subject::{Enforced, FixId, Leaf, LineSearch, Objects, Optimizers, Order, Reach, Subject};
