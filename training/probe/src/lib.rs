//! The part of leaktop that watches libtorch from inside the training process.
//!
//! This crate is internal. Programs depend on `leaktop`, whose API is the stable one.
//! All of the project's `unsafe` is in this crate, nearly all in `shim` and `system`, and in `cpython` within its folder.

mod census;
mod config;
mod counters;
mod devices;
mod engine;
mod gate;
mod job;
mod ledger;
mod observer;
mod pools;
mod runtime;
mod shim;
mod sites;
mod system;
mod trace;
mod watch;

pub use config::{Config, Latest, Summary};
pub use job::{inspection_prefix, report_child};
pub use observer::mute::muted;
pub use observer::scope::Scope;
pub use pools::{Pools, has_seen_pools, report_pools};
pub use runtime::{
    Backlog, Interpreter, Model, ModuleCalls, ModuleId, RoleAddresses, Runtime, StackKey, Stacks, check_counters,
};
#[cfg(feature = "linked")]
pub use shim::linked::{Libtorch, linked_libtorch};
pub use shim::{LiveTensor, SOURCES as SHIM_SOURCES, TensorContents, tensor_contents};
pub use system::allocator::PaddingAllocator;
pub use system::heap::{bytes_in_use, malloc_bytes, report_viewer_heap};
pub use system::host::{host_free, limit_address_space, rss};
pub use system::nvml::describe_gpus;
pub use system::process::at_exit;
pub use system::signals::{HeldSignals, is_signal_ignored, spawn_thread, with_signals_blocked};
pub use trace::Trace;
pub use watch::{Link, StartError, Watch};
