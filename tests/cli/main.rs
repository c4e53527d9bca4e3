//! The real binaries, as their users run them. One test binary, since linking libtorch is slow.

#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod attach;
mod compare;
mod deaths;
mod demo;
mod diff;
mod docs;
mod endings;
mod fix;
mod gpu;
mod isolation;
mod keyboard;
mod library;
mod log;
mod metrics;
mod peak;
mod ranks;
mod replay;
mod report_files;
mod run;
mod settings;
mod signals;
mod terminal;
mod tracing;
mod usage;
