//! Python, as the probe needs it: lines, steps, and the agent's searches.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{OnceLock, Weak};

use leaktop::internal::Session;
use leaktop_diagnosis::{Holder, HostLook};
use leaktop_probe::{Interpreter, Trace};
use leaktop_protocol::site::Line;
use parking_lot::Mutex;
use pyo3::intern;
use pyo3::prelude::*;
use rustc_hash::FxBuildHasher;

use crate::frames::Frames;
use crate::steps::{Answer, Call, Key, Steps};

pub struct CPython {
    pub frames: Frames,
    /// The agent's `Searches`.
    searches: Py<PyAny>,
    is_grad_enabled: Py<PyAny>,
    pub session: OnceLock<Weak<Session>>,
    /// Locked only with Python's lock held, and never across a call that could give that up.
    steps: Mutex<Steps>,
    /// False once the program marks its own steps.
    finds_steps: AtomicBool,
    /// What is left of [`Steps::routine_calls`] in this step.
    routine_left: AtomicUsize,
}

impl CPython {
    pub fn new(frames: Frames, searches: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self {
            frames,
            is_grad_enabled: searches.py().import("torch")?.getattr("is_grad_enabled")?.unbind(),
            searches: searches.clone().unbind(),
            session: OnceLock::new(),
            steps: Mutex::default(),
            finds_steps: AtomicBool::new(true),
            routine_left: AtomicUsize::new(0),
        })
    }

    fn with_session(&self, work: impl FnOnce(&Session)) {
        if let Some(session) = self.session.get().and_then(Weak::upgrade) {
            work(&session);
        }
    }

    pub fn stop_finding_steps(&self) {
        self.finds_steps.store(false, Relaxed);
    }

    fn stack_key(&self, py: Python<'_>) -> Key {
        FxBuildHasher.hash_one(self.frames.stack(py).unwrap_or_default().trace)
    }

    pub fn backward_ended(&self, py: Python<'_>) {
        if self.follows_call() {
            let key = self.stack_key(py);
            let answer = self.steps.lock().call(key, Call::Backward);
            self.follow(py, answer);
        }
    }

    pub fn optimizer_stepped(&self, py: Python<'_>, optimizer: usize) {
        if self.finds_steps.load(Relaxed) {
            let key = (!self.steps.lock().leads(optimizer)).then(|| self.stack_key(py));
            let mut steps = self.steps.lock();
            let has_skipped = self.routine_left.load(Relaxed) < steps.routine_calls();
            let answer = steps.optimizer_stepped(optimizer, key.unwrap_or_default(), has_skipped);
            if answer != Answer::GoesOn {
                self.routine_left.store(steps.routine_calls(), Relaxed);
            }
            drop(steps);
            self.follow(py, answer);
        }
    }

    fn follow(&self, py: Python<'_>, mut answer: Answer) {
        if answer == Answer::Depends {
            let exists = self.searches.call_method0(py, "has_optimizer").and_then(|exists| exists.extract(py));
            answer = self.steps.lock().expect_optimizer(exists.unwrap_or(true));
        }
        if let Answer::Ends(passes) = answer {
            self.with_session(|session| {
                session.watch().set_passes(passes);
                session.watch().step();
            });
        }
    }

    fn try_trace(&self, py: Python<'_>) -> PyResult<(Trace, bool)> {
        let stack = self.frames.stack(py)?;
        if stack.in_data_worker {
            self.stop_finding_steps();
            self.with_session(|session| _ = session.watch().silence_thread(true));
        }
        let Some(call) = stack.module_call.filter(|_| self.finds_steps.load(Relaxed)) else {
            return Ok((stack.trace, false));
        };
        // A frame has no identity that outlives it, but this flag of torch's own frame is free to mark it as seen.
        let unseen = intern!(py, "f_trace_lines");
        if !call.getattr(unseen)?.is_truthy()? {
            return Ok((stack.trace, false));
        }
        call.setattr(unseen, false)?;
        let module = call.getattr(intern!(py, "f_locals"))?.get_item(intern!(py, "self"))?.as_ptr() as usize;
        let key = FxBuildHasher.hash_one((&stack.trace, module));
        let grad_mode = self.is_grad_enabled.call0(py)?.is_truthy(py)?;
        let answer = self.steps.lock().call(key, Call::Module { grad_mode });
        self.follow(py, answer);
        Ok((stack.trace, true))
    }

    /// Runs one of the agent's searches. An interrupt that lands in it is the program's, and is raised again there.
    fn search<T>(&self, search: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>) -> Option<T> {
        Python::try_attach(|py| {
            let searches = self.searches.bind(py);
            search(searches).map_err(|error| searches.call_method1("pass_on", (error,))).ok()
        })?
    }
}

impl Interpreter for CPython {
    fn trace(&self) -> (Trace, bool) {
        Python::try_attach(|py| self.try_trace(py).ok()).flatten().unwrap_or_default()
    }

    fn follows_call(&self) -> bool {
        self.finds_steps.load(Relaxed)
            && self.routine_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err()
    }

    fn unlocked(&self, wait: &mut (dyn FnMut() + Send)) {
        if Python::try_attach(|py| py.detach(&mut *wait)).is_none() {
            wait();
        }
    }

    fn collect_garbage(&self) {
        self.search(|searches| searches.call_method0("collect_garbage").map(drop));
    }

    fn holder(&self, addresses: &[usize]) -> Holder {
        let found = self.search(|searches| {
            let found = searches.call_method1("holder", (addresses.to_vec(),))?;
            Ok(match found.extract::<bool>() {
                Ok(true) => Holder::Nobody,
                Ok(false) => Holder::Unknown,
                Err(_) => {
                    let (path, name, holds_parameters, filled) = found.extract()?;
                    Holder::Variable { path, name, holds_parameters, filled }
                }
            })
        });
        found.unwrap_or(Holder::Unknown)
    }

    fn host_line(&self) -> HostLook {
        let look = self.search(|searches| searches.call_method0("host_line")?.extract::<(bool, Option<_>)>());
        match look.unwrap_or((true, None)) {
            (false, _) => HostLook::Looking,
            (true, line) => HostLook::Done(line.map(|(file, line)| Line { file, line })),
        }
    }
}
