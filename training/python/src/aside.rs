//! Runs the agent's Python code on a thread of its own while training waits.
//!
//! Python runs signal handlers on the main thread only, so a handler's exception reaches the program afterwards. Nor do
//! the training thread's debugger, profiler or modes see the work.

use std::sync::Arc;

use leaktop_probe::{muted, spawn_thread};
use pyo3::prelude::*;

/// Puts `question` to `helper`, whose method `failed` is given any error.
pub fn ask<T: Send + 'static>(
    helper: &Arc<Py<PyAny>>,
    question: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T> + Send + 'static,
) -> Option<T> {
    let helper = Arc::clone(helper);
    let answer = move |py: Python<'_>| {
        let helper = helper.bind(py);
        muted(|| question(helper)).map_err(|error| helper.call_method1("failed", (error,))).ok()
    };
    let thread = spawn_thread("search", move || Python::try_attach(answer)).ok()?;
    Python::try_attach(|py| py.detach(|| thread.join().ok()))???
}
