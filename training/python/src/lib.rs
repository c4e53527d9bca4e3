//! The native half of the Python package: the command line, and the session that the agent drives.

mod cells;
mod endings;
mod frames;
mod modules;
mod owners;
mod rank;
mod search;
mod session;
mod source;
mod step_finder;
mod steps;
mod threads;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: leaktop_probe::PaddingAllocator = leaktop_probe::PaddingAllocator;

#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use leaktop::internal::{self, Host};
    use leaktop_cpython::live_tensor;
    use pyo3::exceptions::PyValueError;
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::search::{WorkerTrace, instances_of, stop_tracing, tensors_behind};
    #[pymodule_export]
    use crate::session::{OpenScope, Session};
    #[pymodule_export]
    use crate::threads::threads_inside;

    /// Runs the `leaktop` command and gives its exit code.
    #[pyfunction]
    fn main(py: Python<'_>, args: Vec<OsString>, python: PathBuf, demo_script: PathBuf) -> i32 {
        py.detach(|| internal::main(args, Host::Wheel { python, demo_script }))
    }

    /// The name and text of each of the shim's files. The first is the one to compile.
    #[pyfunction]
    fn shim_sources() -> Vec<(&'static str, &'static str)> {
        leaktop_probe::SHIM_SOURCES.to_vec()
    }

    /// Why the counters do not work with this compiled shim, if they do not. torch must have been imported.
    #[pyfunction]
    fn check_counters(shim: PathBuf) -> Option<String> {
        leaktop_probe::check_counters(Some(&shim)).err()
    }

    /// Calls torch's `swap` on two tensors, which in a fork may have weak references of the parent's monitor.
    #[pyfunction]
    fn swap_tensors(swap: &Bound<'_, PyAny>, first: &Bound<'_, PyAny>, second: &Bound<'_, PyAny>) -> PyResult<()> {
        let swap = || swap.call1((first, second)).map(drop);
        match live_tensor(first).zip(live_tensor(second)) {
            Some((one, other)) => one.without_inherited_references(|| other.without_inherited_references(swap)),
            None => swap(),
        }
    }

    /// Says which of the user's lines, innermost first, have started the process `pid`.
    #[pyfunction]
    fn report_child(py: Python<'_>, pid: u32, lines: Vec<(String, u32)>) {
        leaktop_probe::report_child(pid, lines.into_iter().map(|line| crate::cells::line(py, line)).collect());
    }

    /// With a worker's pid and a question's name added, the folder whose existence asks it.
    #[pyfunction]
    fn inspection_prefix() -> OsString {
        leaktop_probe::inspection_prefix().into()
    }

    /// The limit on a test's peak: `marked`, or else that of the settings for `folder`.
    #[pyfunction]
    fn peak_limit(marked: Option<&str>, folder: PathBuf) -> PyResult<Option<u64>> {
        internal::peak_limit(marked, &folder).map_err(|error| PyValueError::new_err(error.to_string()))
    }

    /// If the peak is over the limit, the two in words.
    #[pyfunction]
    fn excess(peak: u64, limit: u64) -> Option<[String; 2]> {
        internal::excess(peak, limit)
    }

    /// A size as the reports write it.
    #[pyfunction]
    fn format_bytes(bytes: u64) -> String {
        leaktop_protocol::text::bytes(bytes)
    }

    /// The host memory that this process can still take, and what it has resident.
    #[pyfunction]
    fn host_memory() -> (Option<u64>, Option<u64>) {
        (leaktop_probe::host_free(), leaktop_probe::rss())
    }
}
