//! Reads CPython's objects in place, as safely as its own collector does.
//!
//! A read holds the GIL from start to end and runs no bytecode, so no object can change or die meanwhile. It takes no
//! references, so it keeps nothing alive and dirties no page that a forked worker shares.
//!
//! This crate is internal. It is the part of the probe that needs Python's headers, which a tch program does not have.
#![allow(unsafe_code)]

mod allocations;
mod calls;
mod collector;
mod frames;
mod heap;
mod layout;
mod object;
mod parts;
mod shape;
mod size;
mod tensors;

pub use allocations::{Allocations, stop_tracing_allocations};
pub use calls::{listen, stop_listening};
pub use collector::without_collection;
pub use frames::{Code, Frame, Thread, code_of, mark_frame, own_frame};
pub use heap::{Heap, read};
pub use layout::check_version;
pub use object::Object;
pub use parts::Function;
pub use shape::Shape;
pub use tensors::live_tensor;
