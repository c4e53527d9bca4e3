//! The one place where a Python program's steps end. It feeds the program's events to the rules of [`Steps`].

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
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
    /// The agent's `_module_calls`, which tells of them where no operator is seen.
    listener: Arc<Py<PyAny>>,
    is_listening: AtomicBool,
    cannot_listen: AtomicBool,
}

impl StepFinder {
    pub fn new(frames: Arc<Frames>, optimizers: Bound<'_, PyAny>, searches: Py<PyAny>) -> PyResult<Self> {
        Ok(Self {
            session: OnceLock::new(),
            frames,
            listener: Arc::new(optimizers.py().import("leaktop._module_calls")?.into_any().unbind()),
            optimizers: optimizers.unbind(),
            knows_rank: Mutex::new(Some(Arc::new(searches))),
            steps: Mutex::new(Some(Steps::default())),
            is_listening: AtomicBool::new(false),
            cannot_listen: AtomicBool::new(false),
        })
    }

    /// Leaves out a call that is part of the loop's routine. Gives whether it has.
    fn skips(&self) -> bool {
        self.with_steps(Steps::try_skip).unwrap_or(true)
    }

    fn call(&self, stack: u64, callee: usize, grad_mode: bool) {
        let key = FxBuildHasher.hash_one((stack, callee));
        self.follow(self.with_steps(|steps| steps.call(key, Call::Module { grad_mode })));
    }

    /// Takes in an outermost module call that the listener has seen.
    pub fn module_called(&self, py: Python<'_>, module: usize, grad_mode: bool) {
        if !self.skips() {
            self.call(self.frames.hash(py), module, grad_mode);
        }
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
        self.with_steps(Steps::backward_ran);
        if !self.skips() {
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
        self.module_called(py, graph, false);
        // What has captured an optimizer's step has captured its backward too.
        self.with_steps(Steps::backward_ran);
        if let Some((optimizer, session)) = optimizer.zip(self.session.get().and_then(Weak::upgrade)) {
            session.watch().note_replayed_training();
            self.optimizer_stepped(py, optimizer);
        }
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
        self.is_listening.load(Relaxed) || self.skips()
    }

    fn begin(&self, stack: u64, module: usize, grad_mode: bool) {
        if !self.is_listening.load(Relaxed) {
            self.call(stack, module, grad_mode);
        }
    }

    fn find_steps_untraced(&self) -> bool {
        let must_listen = self.with_steps(|steps| !steps.is_found_by_hooks).unwrap_or(false);
        if must_listen != self.is_listening.load(Relaxed) && !self.cannot_listen.load(Relaxed) {
            let listens =
                aside::ask(&self.listener, move |listener| listener.call_method1("listen", (must_listen,))?.extract());
            self.is_listening.store(listens == Some(true), Relaxed);
            self.cannot_listen.store(listens != Some(must_listen), Relaxed);
        }
        !must_listen || self.is_listening.load(Relaxed)
    }
}
