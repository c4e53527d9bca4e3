//! The one place where a Python program's steps end. It feeds the program's events to the rules of [`Steps`].

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use leaktop::internal::Session;
use leaktop_probe::ModuleCalls;
use parking_lot::Mutex;
use pyo3::prelude::*;
use rustc_hash::FxBuildHasher;

use crate::frames::Frames;
use crate::rank;
use crate::steps::{Answer, Call, Key, Steps};

pub struct StepFinder {
    pub session: OnceLock<Weak<Session>>,
    frames: Arc<Frames>,
    /// The agent's `Optimizers`.
    optimizers: Py<PyAny>,
    knows_rank: AtomicBool,
    /// `None` once the program marks its own steps. It is never locked across a call into Python.
    steps: Mutex<Option<Steps>>,
    this: Weak<Self>,
    /// `torch.is_grad_enabled`.
    grad_mode: Py<PyAny>,
    /// `Module._call_impl`, by which module calls are heard of in untraced steps that nothing else ends.
    module_call: Py<PyAny>,
    is_listening: AtomicBool,
    /// The latest module call that an operator has told of, with its key. Heard at its start, it has another stack.
    last_traced_call: Mutex<Option<(usize, Key)>>,
    cannot_listen: AtomicBool,
}

impl StepFinder {
    pub fn new(frames: Arc<Frames>, optimizers: &Bound<'_, PyAny>) -> PyResult<Arc<Self>> {
        let py = optimizers.py();
        let grad_mode = py.import("torch")?.getattr("is_grad_enabled")?.unbind();
        let module_call = py.import("torch.nn")?.getattr("Module")?.getattr("_call_impl")?.unbind();
        Ok(Arc::new_cyclic(|this| Self {
            session: OnceLock::new(),
            frames,
            optimizers: optimizers.clone().unbind(),
            knows_rank: AtomicBool::new(false),
            steps: Mutex::new(Some(Steps::default())),
            this: Weak::clone(this),
            grad_mode,
            module_call,
            is_listening: AtomicBool::new(false),
            last_traced_call: Mutex::default(),
            cannot_listen: AtomicBool::new(false),
        }))
    }

    /// Leaves out a call that is part of the loop's routine. Gives whether it has.
    fn skips(&self) -> bool {
        self.with_steps(Steps::try_skip).unwrap_or(true)
    }

    fn call(&self, stack: u64, callee: usize, grad_mode: bool) {
        let key = FxBuildHasher.hash_one((stack, callee));
        if !self.is_listening.load(Relaxed) {
            *self.last_traced_call.lock() = Some((callee, key));
        } else if let Some((_, old)) = { self.last_traced_call.lock().take_if(|(last, _)| *last == callee) } {
            self.with_steps(|steps| steps.rename(old, key));
        }
        self.follow(self.with_steps(|steps| steps.call(key, Call::Module { grad_mode })));
    }

    fn module_called(&self, py: Python<'_>, module: usize, grad_mode: bool) {
        if !self.skips() {
            self.call(self.frames.hash(py), module, grad_mode);
        }
    }

    /// Takes in a module call that has been heard of.
    fn heard(&self, module: &Bound<'_, PyAny>) {
        let py = module.py();
        let is_watched = || self.session.get().and_then(Weak::upgrade).is_some_and(|it| !it.watch().is_forked_child());
        if self.is_listening.load(Relaxed) && is_watched() && self.frames.is_outside_modules(py).unwrap_or(false) {
            let grad_mode = self.grad_mode.bind(py).call0().and_then(|mode| mode.is_truthy()).unwrap_or(true);
            self.module_called(py, module.as_ptr() as usize, grad_mode);
        }
    }

    pub fn stop_listening(&self, py: Python<'_>) {
        self.is_listening.store(false, Relaxed);
        leaktop_cpython::stop_listening(self.module_call.bind(py));
    }

    /// A rank may name itself at any time before its first step.
    pub fn settle_rank(&self, session: &Session) {
        if !self.knows_rank.swap(true, Relaxed) {
            session.settle_rank(Python::try_attach(rank::own).flatten());
        }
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
            let this = Weak::clone(&self.this);
            let on_call = move |module: &Bound<'_, PyAny>| this.upgrade().iter().for_each(|this| this.heard(module));
            let listens = Python::try_attach(|py| {
                self.stop_listening(py);
                must_listen && leaktop_cpython::listen(self.module_call.bind(py), on_call)
            });
            self.is_listening.store(listens == Some(true), Relaxed);
            self.cannot_listen.store(listens != Some(must_listen), Relaxed);
        }
        !must_listen || self.is_listening.load(Relaxed)
    }
}
