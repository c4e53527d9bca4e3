//! The language that the watched program is written in, as the probe needs it.

use std::path::Path;
use std::sync::Arc;

use leaktop_diagnosis::{Holder, HostLook};
use leaktop_protocol::event::Language;
use leaktop_protocol::site::Line;

use crate::shim;

/// The lines behind an operator.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Trace {
    /// The calls in the user's own code, innermost first.
    pub stack: Vec<Line>,
    /// The innermost line of a library other than torch, if it is deeper than those.
    pub library: Option<Line>,
    /// Whether an optimizer is running it.
    pub in_optimizer: bool,
}

/// What only Python can do. The probe calls it on any thread that runs operators.
pub trait Interpreter: Send + Sync {
    /// The lines of this thread, and whether this is the first operator of an outermost module call.
    fn trace(&self) -> (Trace, bool);
    /// Whether the outermost module call that seems to be starting must be traced. It needs no lock.
    fn follows_call(&self) -> bool;
    /// Runs `wait` without the interpreter's lock, so that other threads go on meanwhile.
    fn unlocked(&self, wait: &mut (dyn FnMut() + Send));
    /// Frees garbage, unless the program has turned the collector off.
    fn collect_garbage(&self);
    /// Looks for the variable that holds the tensors or storages at these addresses.
    fn holder(&self, addresses: &[usize]) -> Holder;
    /// Starts or continues a short look for the line that grows the heap.
    fn host_line(&self) -> HostLook;
}

/// A libtorch to watch, and the means to name lines in the program that uses it.
#[derive(Clone)]
pub struct Runtime {
    pub(crate) interpreter: Option<Arc<dyn Interpreter>>,
    /// Whether tensors may have been made before the monitor started.
    pub(crate) starts_late: bool,
}

impl Runtime {
    /// The libtorch that tch links, with native stacks.
    #[cfg(feature = "linked")]
    pub fn linked() -> Self {
        shim::linked::install();
        Self { interpreter: None, starts_late: true }
    }

    /// The torch that Python has imported. `shim` is [`crate::SHIM_SOURCES`] compiled against it.
    pub fn python(
        shim: &Path,
        interpreter: Arc<dyn Interpreter>,
        starts_late: bool,
    ) -> Result<Self, libloading::Error> {
        shim::load(shim)?;
        Ok(Self { interpreter: Some(interpreter), starts_late })
    }

    pub(crate) fn language(&self) -> Language {
        if self.interpreter.is_some() { Language::Python } else { Language::Rust }
    }

    /// Every wait goes through here: what is waited for may itself need Python's lock.
    pub(crate) fn waiting<T: Send>(&self, wait: impl FnOnce() -> T + Send) -> Option<T> {
        let Some(interpreter) = &self.interpreter else { return Some(wait()) };
        let (mut wait, mut result) = (Some(wait), None);
        interpreter.unlocked(&mut || result = wait.take().map(|wait| wait()));
        result
    }
}
