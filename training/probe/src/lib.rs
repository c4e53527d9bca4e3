//! The part of leaktop that watches libtorch from inside the training process.
//!
//! This crate is internal. Programs depend on `leaktop`, whose API is the stable one.
//! All of the project's `unsafe` is in its `shim` and `system` modules.

mod devices;
mod engine;
mod fixes;
mod gauges;
mod inspection;
mod ledger;
mod observer;
mod outbox;
mod runtime;
mod shim;
mod sites;
mod system;
mod watch;

pub use observer::scope::Scope;
pub use runtime::{Interpreter, Runtime, Trace};
pub use shim::SOURCES as SHIM_SOURCES;
#[cfg(feature = "linked")]
pub use shim::linked::{Libtorch, linked_libtorch};
pub use system::heap::{malloc_bytes, report_viewer_heap};
pub use system::host::{host_free, rss};
pub use system::nvml::describe_gpus;
pub use system::process::{at_exit, die_with_parent};
pub use system::signals::{HeldSignals, is_signal_ignored, spawn_thread, with_signals_blocked};
pub use watch::{Config, Link, StartError, Summary, Watch};
