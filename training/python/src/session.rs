//! The session that the Python agent drives.

use std::path::PathBuf;
use std::sync::Arc;

use leaktop::internal::{self, Origin, SessionOptions};
use leaktop_cpython::live_tensor;
use leaktop_probe::{Interpreter, Pools, Runtime, Scope};
use leaktop_protocol::command::{Command, FixPlan};
use leaktop_protocol::event::End;
use leaktop_view::board::Board;
use leaktop_view::report::html::cell;
use leaktop_view::report::words;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::endings::{self, PythonError};
use crate::frames::Frames;
use crate::modules::Modules;
use crate::owners::Owners;
use crate::search::Searches;
use crate::step_finder::StepFinder;
use crate::{cells, rank};

fn failure(error: impl ToString) -> PyErr {
    PyRuntimeError::new_err(error.to_string())
}

/// The addresses by which the probe knows those of some objects that are tensors.
fn addresses(objects: &[Bound<'_, PyAny>]) -> Vec<usize> {
    objects.iter().filter_map(live_tensor).map(|tensor| tensor.address()).collect()
}

fn read(setting: &Bound<'_, PyAny>) -> PyResult<SessionOptions> {
    let origin = match setting.getattr("origin")?.extract::<String>()?.as_str() {
        "fork" => Origin::Fork,
        "notebook" => Origin::Notebook,
        "test" => {
            let (folder, ignore) = setting.getattr("test")?.extract()?;
            Origin::Test { folder, ignore }
        }
        "attach" => {
            let (folder, options) = setting.getattr("request")?.extract()?;
            Origin::Attach { folder, options }
        }
        _ => Origin::Program,
    };
    Ok(SessionOptions {
        program: setting.getattr("program")?.extract()?,
        embedded: setting.getattr("embedded")?.extract()?,
        guest: true,
        origin,
        rank: rank::own(setting.py()),
    })
}

/// Watches the torch that this process has imported.
#[pyclass(frozen)]
pub struct Session {
    session: Arc<internal::Session>,
    frames: Arc<Frames>,
    steps: Arc<StepFinder>,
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
    /// `setting` is the agent's `Setting`.
    #[new]
    fn new(
        shim: PathBuf,
        setting: &Bound<'_, PyAny>,
        machinery: Vec<PathBuf>,
        optimizers: Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let (py, owners) = (setting.py(), Arc::new(Owners::new(machinery)));
        leaktop_cpython::check_version(py)?;
        let frames = Arc::new(Frames::new(Arc::clone(&owners), Modules::new(py, optimizers.clone().unbind())?));
        cells::begin(py)?;
        let options = read(setting)?;
        let steps = StepFinder::new(Arc::clone(&frames), &optimizers)?;
        let objects = Arc::new(Searches::new(owners, &optimizers));
        let python = Interpreter {
            stacks: Arc::clone(&frames) as _,
            module_calls: Arc::clone(&steps) as _,
            model: Arc::clone(&frames.modules) as _,
            backlog: Arc::clone(&objects) as _,
            objects,
        };
        let runtime = Runtime::python(&shim, python, options.embedded).map_err(failure)?;
        let session = Arc::new(internal::Session::start(runtime, options).map_err(failure)?);
        steps.session.get_or_init(|| Arc::downgrade(&session));
        Ok(Self { session, frames, steps })
    }

    fn step(&self) {
        self.steps.step_marked();
    }

    fn is_tracing(&self) -> bool {
        self.session.watch().is_tracing()
    }

    /// `loss` is the tensor that backward ran on, if that is to be read.
    fn backward_ended(&self, py: Python<'_>, loss: Option<Bound<'_, PyAny>>) {
        loss.iter().filter_map(live_tensor).for_each(|loss| self.session.watch().read_loss(loss));
        self.steps.backward_ended(py);
    }

    fn backward_failed(&self, ends: Vec<Bound<'_, PyAny>>) {
        self.session.watch().backward_failed(&addresses(&ends));
    }

    /// Gives the step in which the optimizer has stepped, and whether the user's interrupt has been lost.
    fn optimizer_stepped(&self, py: Python<'_>, serial: usize) -> (u64, bool) {
        let step = self.session.watch().steps() + 1;
        self.steps.optimizer_stepped(py, serial);
        (step, self.session.watch().take_lost_interrupt())
    }

    /// Takes in the replay of a CUDA graph, with the optimizer whose step it has captured.
    fn graph_replayed(&self, py: Python<'_>, graph: usize, optimizer: Option<usize>) {
        self.steps.graph_replayed(py, graph, optimizer);
    }

    /// Counts these tensors, which were made out of the probe's sight.
    fn show(&self, tensors: Vec<Bound<'_, PyAny>>) {
        self.session.watch().show(c"unwatched", tensors.iter().filter_map(live_tensor).map(|tensor| (tensor, false)));
    }

    /// The same for the results of compiled code, each with whether it is new.
    fn show_compiled(&self, results: Vec<(Bound<'_, PyAny>, bool)>) {
        let results = results.iter().filter_map(|(result, is_new)| Some((live_tensor(result)?, *is_new)));
        self.session.watch().show(c"compiled", results);
    }

    fn scalar(&self, name: &str, value: f64) {
        self.session.watch().scalar(name, value);
    }

    fn scope(&self, name: &str) -> OpenScope {
        OpenScope(Some(self.session.watch().scope(name)))
    }

    fn begin_unwatched(&self) -> bool {
        self.session.watch().begin_unwatched()
    }

    fn end_unwatched(&self) {
        self.session.watch().end_unwatched();
    }

    fn warn(&self, text: String) {
        self.session.watch().warn(text);
    }

    fn forget_tensors(&self, tensors: Vec<Bound<'_, PyAny>>) {
        self.session.watch().forget_tensors(&addresses(&tensors));
    }

    fn stop_requested(&self) -> bool {
        self.session.watch().stop_requested()
    }

    fn is_users(&self, file: &str) -> bool {
        self.frames.owners.is_users(file)
    }

    /// Takes on a `--fix` option. With none, it switches every fix off.
    fn fix(&self, plan: Option<&str>, insist: bool) -> PyResult<()> {
        let plan =
            plan.map(str::parse::<FixPlan>).transpose().map_err(|error| PyValueError::new_err(error.to_string()))?;
        let command = |plan| Command::Plan { fixes: vec![plan], insist, ignore: Vec::new() };
        self.session.send(plan.map_or(Command::Unfix, command));
        Ok(())
    }

    fn is_deserted(&self) -> bool {
        self.session.is_deserted()
    }

    fn restart_clock(&self) {
        self.session.watch().restart_clock();
    }

    /// The steps complete.
    fn steps(&self) -> u64 {
        self.session.watch().steps()
    }

    fn latest(&self) -> Vec<(String, f64)> {
        self.session.latest()
    }

    /// The steps that have reached a notebook's board, and how many findings it has.
    fn shown(&self, py: Python<'_>) -> (u64, usize) {
        let findings = |board: &Board| board.runs.iter().map(|run| run.diagnosis.findings.len()).sum();
        py.detach(|| self.session.look(|board| (board.total_steps(), findings(board)))).unwrap_or_default()
    }

    /// A notebook's board as text and as HTML: the whole report, or the picture.
    fn render(&self, py: Python<'_>, whole: bool) -> (String, String) {
        let render = |board: &Board| match whole {
            true => (words::report(board), cell::report(board)),
            false => (format!("leaktop: {}", words::summary(board).join("\n")), cell::picture(board)),
        };
        py.detach(|| self.session.look(render)).unwrap_or_default()
    }

    fn has_seen_pools(&self) -> bool {
        leaktop_probe::has_seen_pools()
    }

    /// Takes in each CUDA device's ordinal, with what its private pools have reserved and allocated.
    fn report_pools(&self, pools: Vec<(i8, u64, u64)>) {
        let by_device = pools.into_iter().map(|(device, reserved, allocated)| (device, Pools { reserved, allocated }));
        leaktop_probe::report_pools(by_device.collect());
    }

    /// Stops watching and gives the report, as JSON and as text. The arguments are the fields of the agent's `End`.
    fn finish(
        &self,
        py: Python<'_>,
        ended: &str,
        reason: Option<String>,
        lines: Vec<(String, u32)>,
        errors: Vec<PythonError>,
    ) -> PyResult<(String, String)> {
        let end = End::new(serde_json::from_value(ended.into()).map_err(failure)?, reason);
        self.steps.stop_listening(py);
        let end = endings::complete(py, &self.frames, end, &lines, errors);
        // A launcher has no rank, but one that died in its first step has.
        if end.ended.is_death() {
            self.steps.settle_rank(&self.session);
        }
        py.detach(|| self.session.finish(end)).map(|report| (report.to_json(), report.to_string())).map_err(failure)
    }
}
