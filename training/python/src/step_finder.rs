//! The one place where a Python program's steps end. It feeds the program's events to the rules of [`Steps`].

use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock, Weak};

use leaktop::internal::Session;
use leaktop_probe::ModuleCalls;
use parking_lot::Mutex;
use pyo3::prelude::*;
use rustc_hash::FxBuildHasher;

use crate::aside;
use crate::frames::Frames;
use crate::steps::{Answer, Call, Steps};

pub struct StepFinder {
    pub session: OnceLock<Weak<Session>>,
    frames: Arc<Frames>,
    /// The agent's `Optimizers`.
    optimizers: Py<PyAny>,
    /// The agent's `Searches`, until it has been asked for the rank.
    knows_rank: Mutex<Option<Arc<Py<PyAny>>>>,
    /// `None` once the program marks its own steps. It is never locked across a call into Python.
    steps: Mutex<Option<Steps>>,
}

impl StepFinder {
    pub fn new(frames: Arc<Frames>, optimizers: Py<PyAny>, searches: Py<PyAny>) -> Self {
        let (knows_rank, steps) = (Mutex::new(Some(Arc::new(searches))), Mutex::new(Some(Steps::default())));
        Self { session: OnceLock::new(), frames, optimizers, knows_rank, steps }
    }

    /// A rank may name itself at any time before its first step.
    pub fn settle_rank(&self, session: &Session) {
        let Some(searches) = self.knows_rank.lock().take() else { return };
        session.settle_rank(aside::ask(&searches, |searches| searches.call_method0("rank")?.extract()).flatten());
    }

    fn with_steps<T>(&self, work: impl FnOnce(&mut Steps) -> T) -> Option<T> {
        self.steps.lock().as_mut().map(work)
    }

    /// Ends a step at the program's own word. No steps are looked for after that.
    pub fn step_marked(&self) {
        *self.steps.lock() = None;
        self.end_step(None);
    }

    pub fn backward_ended(&self, py: Python<'_>) {
        if !self.try_skip() {
            let key = self.frames.hash(py);
            self.follow(self.with_steps(|steps| steps.call(key, Call::Backward)));
        }
    }

    pub fn optimizer_stepped(&self, py: Python<'_>, optimizer: usize) {
        let Some(leads) = self.with_steps(|steps| steps.leads(optimizer)) else { return };
        let key = if leads { 0 } else { self.frames.hash(py) };
        self.follow(self.with_steps(|steps| steps.optimizer_stepped(optimizer, key)));
    }

    /// A replay runs no operator and no hook, so it stands for the pass and the optimizer step that were captured.
    pub fn graph_replayed(&self, py: Python<'_>, graph: usize, optimizer: Option<usize>) {
        if !self.try_skip() {
            self.begin(self.frames.hash(py), graph, false);
        }
        optimizer.into_iter().for_each(|optimizer| self.optimizer_stepped(py, optimizer));
    }

    fn follow(&self, mut answer: Option<Answer>) {
        if answer == Some(Answer::Depends) {
            let exists = Python::try_attach(|py| self.has_optimizer(py).ok()).flatten().unwrap_or(true);
            answer = self.with_steps(|steps| steps.expect_optimizer(exists));
        }
        if let Some(Answer::Ends(passes)) = answer {
            self.end_step(Some(passes));
        }
    }

    /// Whether an optimizer will say when it steps. It reads attributes only, so that no signal handler runs.
    fn has_optimizer(&self, py: Python<'_>) -> PyResult<bool> {
        let optimizers = self.optimizers.bind(py);
        Ok(optimizers.getattr("live")?.is_truthy()? && !optimizers.getattr("any_is_compiled")?.is_truthy()?)
    }

    fn end_step(&self, passes: Option<u64>) {
        if let Some(session) = self.session.get().and_then(Weak::upgrade) {
            self.settle_rank(&session);
            passes.into_iter().for_each(|passes| session.watch().set_passes(passes));
            session.watch().step();
        }
    }
}

impl ModuleCalls for StepFinder {
    fn try_skip(&self) -> bool {
        self.with_steps(Steps::try_skip).unwrap_or(true)
    }

    fn begin(&self, stack: u64, module: usize, grad_mode: bool) {
        let key = FxBuildHasher.hash_one((stack, module));
        self.follow(self.with_steps(|steps| steps.call(key, Call::Module { grad_mode })));
    }
}
