//! Reads a tensor's gradient while another thread may be clearing it.
//!
//! In `tensor.grad = None`, torch lets other threads run while the field still points to the gradient that it has freed.
//! Reading the field then brings that back to life, and corrupts the heap.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// A leaf's gradient, or `None` while any thread is in the middle of one of the opcodes `writes`.
///
/// `current_frames` is that of `sys`. This runs no bytecode, so no thread can begin a write between the look and the read.
#[pyfunction]
pub fn gradient<'py>(
    leaf: &Bound<'py, PyAny>,
    current_frames: &Bound<'py, PyAny>,
    writes: Vec<u8>,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    let py = leaf.py();
    for (_, mut frame) in current_frames.call0()?.cast::<PyDict>()? {
        // A finalizer's frames may lie on top of the one that writes.
        while !frame.is_none() {
            let code = frame.getattr(intern!(py, "f_code"))?.getattr(intern!(py, "co_code"))?;
            if writes.contains(&code.get_item(frame.getattr(intern!(py, "f_lasti"))?)?.extract()?) {
                return Ok(None);
            }
            frame = frame.getattr(intern!(py, "f_back"))?;
        }
    }
    leaf.getattr(intern!(py, "grad")).map(Some)
}
