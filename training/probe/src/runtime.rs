//! The language that the watched program is written in, as the probe needs it.

use std::path::Path;
use std::sync::Arc;

use leaktop_diagnosis::{Kept, Objects};
use leaktop_protocol::event::Language;
use leaktop_protocol::peak::Role;

use crate::counters;
use crate::shim::{self, LiveTensor};
use crate::system::python;
use crate::trace::Trace;

/// Numbers the names of Python's modules. 0 is no module.
pub type ModuleId = u32;

/// A quick look at a thread's Python stack.
#[derive(Clone, Copy, Debug, Default)]
pub struct StackKey {
    /// Equal for stacks that have the same [`Trace`].
    pub hash: u64,
    /// The address of the module, if this is the first look within an outermost module call.
    pub new_module_call: Option<usize>,
    /// The innermost module that is being called.
    pub module: ModuleId,
    /// The process is a data loader's worker, whose operators are not watched.
    pub in_data_worker: bool,
    /// It is the stack of a coroutine, a generator or a greenlet, which can be suspended while others run.
    pub in_task: bool,
}

/// Reads Python's stacks, on any thread that runs operators. It does nothing else.
pub trait Stacks: Send + Sync {
    /// Identifies this thread's stack.
    fn key(&self) -> StackKey;
    /// Identifies the lines of this thread's stack alone, and takes no note of module calls.
    fn lines_hash(&self) -> u64;
    /// The lines of this thread's stack.
    fn trace(&self) -> Trace;
}

/// Is told of outermost module calls, by which it may find steps that nothing else marks.
pub trait ModuleCalls: Send + Sync {
    /// Offers to leave out a call that is about to begin, which spares a stack. Gives whether it has been left out.
    fn try_skip(&self) -> bool;
    /// A call of the module at this address begins. This may end a step, before the call's first operator runs.
    fn begin(&self, stack: u64, module: usize, grad_mode: bool);
    /// Prepares for a step in which it is told of no call. Gives whether it can find that step's end.
    fn find_steps_untraced(&self) -> bool;
}

/// What the program's modules and optimizers have.
#[derive(Clone, Debug, Default)]
pub struct RoleAddresses {
    /// The addresses of storages, each with its role and the module of its parameter.
    pub storages: Vec<(usize, Role, ModuleId)>,
    /// The bytes of state that the optimizers have yet to make, as far as their kinds tell.
    pub state_to_come: u64,
}

/// Knows what the memory of a Python program is for.
pub trait Model: Send + Sync {
    /// The class of a module's outermost ancestor, and its dotted path from there.
    fn name(&self, module: ModuleId) -> Option<(String, String)>;
    /// Looks through the modules that have been called, and the optimizers.
    fn role_addresses(&self) -> Option<RoleAddresses>;
    /// The most that the allocator may reserve of a CUDA device: its size, times the program's memory fraction.
    fn memory_limit(&self, ordinal: i8) -> Option<u64>;
}

/// Finds what a leak kept before the monitor could see it.
pub trait Backlog: Send + Sync {
    /// Each leak is a sample of its tensors. Calls `take` with all like them in the same containers.
    fn find(&self, leaks: Vec<Vec<Kept>>, take: &mut dyn FnMut(&[LiveTensor]));
}

/// What only Python can do.
#[derive(Clone)]
pub struct Interpreter {
    /// Gives operators their lines.
    pub stacks: Arc<dyn Stacks>,
    /// Finds steps.
    pub module_calls: Arc<dyn ModuleCalls>,
    /// Answers a census.
    pub model: Arc<dyn Model>,
    /// Lets `detach` reach back.
    pub backlog: Arc<dyn Backlog>,
    /// Answers the diagnosis.
    pub objects: Arc<dyn Objects + Send + Sync>,
}

/// Tries the counters in a process that is not being watched. `shim` is as for [`Runtime::python`], or else the linked one.
pub fn check_counters(shim: Option<&Path>) -> Result<(), String> {
    shim.map(shim::load).transpose().map_err(|error| error.to_string())?;
    #[cfg(feature = "linked")]
    shim::linked::install();
    counters::start().map(|()| counters::stop()).map_err(|why| why.to_string())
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

    /// Any other thread must not wait for Python's lock, whose owner may be waiting for it.
    pub(crate) fn model(&self) -> Option<&dyn Model> {
        Some(&*self.interpreter.as_ref().filter(|_| python::runs_on_this_thread())?.model)
    }

    pub(crate) fn language(&self) -> Language {
        if self.interpreter.is_some() { Language::Python } else { Language::Rust }
    }
}
