//! The session that the Python agent drives.

use std::path::PathBuf;
use std::sync::Arc;

use leaktop::internal::{self, SessionOptions};
use leaktop_probe::{Runtime, Scope};
use leaktop_protocol::event::End;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::frames::{Frames, Owner};
use crate::interpreter::CPython;

fn failure(error: impl ToString) -> PyErr {
    PyRuntimeError::new_err(error.to_string())
}

/// Watches the torch that this process has imported.
#[pyclass(frozen)]
pub struct Session {
    session: Arc<internal::Session>,
    python: Arc<CPython>,
}

/// An open scope.
#[pyclass(unsendable)]
pub struct OpenScope(Option<Scope>);

#[pymethods]
impl OpenScope {
    fn close(&mut self) {
        self.0 = None;
    }
}

#[pymethods]
impl Session {
    /// An `embedded` session starts in the middle of a program, and leaves the terminal to it.
    #[new]
    fn new(
        shim: PathBuf,
        program: String,
        embedded: bool,
        machinery: Vec<PathBuf>,
        searches: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let python = Arc::new(CPython::new(Frames::new(searches.py(), machinery)?, searches)?);
        let runtime = Runtime::python(&shim, Arc::clone(&python) as _, embedded).map_err(failure)?;
        let options = SessionOptions { program, embedded, guest: true };
        let session = Arc::new(internal::Session::start(runtime, options).map_err(failure)?);
        python.session.get_or_init(|| Arc::downgrade(&session));
        Ok(Self { session, python })
    }

    /// Ends a step at the program's own word. No steps are looked for after that.
    fn step(&self) {
        self.python.stop_finding_steps();
        self.session.watch().step();
    }

    fn backward_ended(&self, py: Python<'_>) {
        self.python.backward_ended(py);
    }

    fn optimizer_stepped(&self, py: Python<'_>, serial: usize) {
        self.python.optimizer_stepped(py, serial);
    }

    fn scalar(&self, name: &str, value: f64) {
        self.session.watch().scalar(name, value);
    }

    fn scope(&self, name: &str) -> OpenScope {
        OpenScope(Some(self.session.watch().scope(name)))
    }

    fn silence_thread(&self, silent: bool) -> bool {
        self.session.watch().silence_thread(silent)
    }

    fn forget_tensors(&self, addresses: Vec<usize>) {
        self.session.watch().forget_tensors(&addresses);
    }

    fn stop_requested(&self) -> bool {
        self.session.watch().stop_requested()
    }

    fn is_users(&self, file: &str) -> bool {
        self.python.frames.owner(file) == Owner::User
    }

    /// Stops watching and gives the report as JSON. `ended` is spelled as in the report.
    fn finish(&self, py: Python<'_>, ended: &str, reason: Option<String>) -> PyResult<String> {
        let end = End { ended: serde_json::from_value(ended.into()).map_err(failure)?, reason };
        py.detach(|| self.session.finish(end)).map(|report| report.to_json()).map_err(failure)
    }
}
