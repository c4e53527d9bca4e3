//! Says where the program's threads are. Python code would hold their frames, and so their variables, while they run on.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

/// The ids of the threads that are inside a function of a module whose name starts with `prefix`.
///
/// `current_frames` is `sys._current_frames`. No bytecode runs, so no other thread does until every frame is let go of.
#[pyfunction]
pub fn threads_inside(current_frames: &Bound<'_, PyAny>, prefix: &str) -> PyResult<Vec<u64>> {
    let mut inside = Vec::new();
    for (thread, mut frame) in current_frames.call0()?.cast_into::<PyDict>()? {
        while !frame.is_none() {
            let module = frame.getattr("f_globals")?.cast_into::<PyDict>()?.get_item("__name__")?;
            let module = module.and_then(|module| module.cast_into::<PyString>().ok());
            if module.is_some_and(|module| module.to_string_lossy().starts_with(prefix)) {
                inside.push(thread.extract()?);
                break;
            }
            frame = frame.getattr("f_back")?;
        }
    }
    Ok(inside)
}
