//! Says where the program's threads are. Python code would hold their frames, and so their variables, while they run on.

use leaktop_cpython::{Frame, Thread};
use pyo3::prelude::*;

/// The ids of the other threads that are inside a function of a module whose name starts with `prefix`.
#[pyfunction]
pub fn threads_inside(py: Python<'_>, prefix: &str) -> Vec<usize> {
    let is_inside = |frame: &Frame| frame.module().is_some_and(|module| module.starts_with(prefix));
    let id = |thread: Thread| (!thread.is_own && thread.stack.iter().any(is_inside)).then_some(thread.id);
    leaktop_cpython::read(py, |heap| heap.threads().into_iter().filter_map(id).collect()).unwrap_or_default()
}
