//! The language that the watched program is written in, as the probe needs it.

use std::path::Path;
use std::sync::Arc;

use leaktop_diagnosis::Objects;
use leaktop_protocol::event::Language;

use crate::shim;
use crate::trace::Trace;

/// A quick look at a thread's Python stack.
#[derive(Clone, Copy, Debug, Default)]
pub struct StackKey {
    /// Equal for stacks that have the same [`Trace`].
    pub hash: u64,
    /// The address of the module, if this is the first look within an outermost module call.
    pub new_module_call: Option<usize>,
    /// The process is a data loader's worker, whose operators are not watched.
    pub in_data_worker: bool,
}

/// Reads Python's stacks, on any thread that runs operators. It does nothing else.
pub trait Stacks: Send + Sync {
    /// Identifies this thread's stack.
    fn key(&self) -> StackKey;
    /// The lines of this thread's stack.
    fn trace(&self) -> Trace;
}

/// Is told of outermost module calls, by which it may find steps that nothing else marks.
pub trait ModuleCalls: Send + Sync {
    /// Offers to leave out a call that is about to begin, which spares a stack. Gives whether it has been left out.
    fn try_skip(&self) -> bool;
    /// A call of the module at this address begins. This may end a step, before the call's first operator runs.
    fn begin(&self, stack: u64, module: usize, grad_mode: bool);
}

/// What only Python can do.
#[derive(Clone)]
pub struct Interpreter {
    /// Gives operators their lines.
    pub stacks: Arc<dyn Stacks>,
    /// Finds steps.
    pub module_calls: Arc<dyn ModuleCalls>,
    /// Answers the diagnosis.
    pub objects: Arc<dyn Objects + Send + Sync>,
}

/// A libtorch to watch, and the means to name lines in the program that uses it.
#[derive(Clone)]
pub struct Runtime {
    pub(crate) interpreter: Option<Interpreter>,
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
    pub fn python(shim: &Path, interpreter: Interpreter, starts_late: bool) -> Result<Self, libloading::Error> {
        shim::load(shim)?;
        Ok(Self { interpreter: Some(interpreter), starts_late })
    }

    pub(crate) fn language(&self) -> Language {
        if self.interpreter.is_some() { Language::Python } else { Language::Rust }
    }
}
