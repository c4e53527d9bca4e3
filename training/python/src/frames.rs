//! Reads Python's call stack.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use leaktop_probe::{StackKey, Stacks, Trace};
use leaktop_protocol::site::Line;
use parking_lot::Mutex;
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyWeakrefReference};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHasher};

use crate::cells;
use crate::modules::Modules;
use crate::owners::{Owner, Owners};

/// Deeper calls are left out.
const MOST_LINES: usize = 48;
/// A program that keeps compiling new code must not fill the cache.
const MOST_CODES: usize = 20_000;
/// Flags of a code object: it is a function's; it is a generator's, a coroutine's or an asynchronous generator's.
const IS_FUNCTION: u32 = 0x1;
const CAN_SUSPEND: u32 = 0x20 | 0x80 | 0x200;

/// What a function means for the calls below it.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Plain,
    ModuleCall,
    OptimizerStep,
    /// An optimizer calls this back, so what it runs is not the optimizer's.
    Closure,
    DataWorker,
    /// torch.compile calls modules in order to trace them.
    Compiler,
}

struct Code {
    /// Weak, since torch.compile frees a graph when its code dies. It tells whether the address has been reused.
    object: Py<PyWeakrefReference>,
    file: String,
    file_hash: u64,
    owner: Owner,
    role: Role,
    flags: u32,
}

type CodeLine = (Arc<Code>, u32);

/// The lines of one owner, innermost first. Each is listed once, so that recursion does not make a site for every path.
#[derive(Default)]
struct Lines(Vec<CodeLine>);

impl Lines {
    fn add(&mut self, code: &Arc<Code>, line: u32) {
        if !self.0.iter().any(|(known, at)| *at == line && known.file_hash == code.file_hash) {
            self.0.push((Arc::clone(code), line));
        }
    }
}

/// One thread's stack.
#[derive(Default)]
struct Stack<'py> {
    users: Lines,
    /// Those that are deeper than all of the user's.
    libraries: Lines,
    in_optimizer: bool,
    /// The frames of module calls, innermost first.
    module_calls: Vec<Bound<'py, PyAny>>,
    in_data_worker: bool,
    in_task: bool,
}

impl Stack<'_> {
    /// The program's lines, and the library's line below them. A program that is installed as a package is all library.
    fn lines(&self) -> (&[CodeLine], Option<&CodeLine>) {
        if self.users.0.is_empty() { (&self.libraries.0, None) } else { (&self.users.0, self.libraries.0.first()) }
    }

    fn hash(&self) -> u64 {
        let (lines, library) = self.lines();
        let mut hasher = FxHasher::default();
        (self.in_optimizer, lines.len()).hash(&mut hasher);
        lines.iter().chain(library).for_each(|(code, line)| (code.file_hash, line).hash(&mut hasher));
        hasher.finish()
    }

    fn trace(&self) -> Trace {
        let (lines, library) = self.lines();
        let line = |(code, line): &CodeLine| Line { file: code.file.clone(), line: *line };
        Trace { stack: lines.iter().map(line).collect(), library: library.map(line), in_optimizer: self.in_optimizer }
    }

    /// The address of the outermost module that is being called, unless this call has been seen before.
    fn take_new_module_call(&self) -> PyResult<Option<usize>> {
        let Some(frame) = self.module_calls.last() else { return Ok(None) };
        if !leaktop_cpython::mark_frame(frame) {
            return Ok(None);
        }
        let py = frame.py();
        Ok(Some(frame.getattr(intern!(py, "f_locals"))?.get_item(intern!(py, "self"))?.as_ptr() as usize))
    }
}

/// This thread's frames, the innermost first.
fn own_frames(py: Python<'_>) -> impl Iterator<Item = Bound<'_, PyAny>> {
    let caller = move |frame: &Bound<'_, PyAny>| {
        Some(frame.getattr(intern!(py, "f_back")).ok().filter(|it| !it.is_none())?.unbind().into_bound(py))
    };
    std::iter::successors(leaktop_cpython::own_frame(py), caller)
}

/// Nothing here may run bytecode or check for signals: a handler's exception would have nowhere to go.
pub struct Frames {
    pub owners: Arc<Owners>,
    codes: Mutex<FxHashMap<usize, Arc<Code>>>,
    pub modules: Arc<Modules>,
}

impl Frames {
    pub fn new(owners: Arc<Owners>, modules: Modules) -> Self {
        Self { owners, codes: Mutex::default(), modules: Arc::new(modules) }
    }

    fn code(&self, frame: &Bound<'_, PyAny>) -> PyResult<Arc<Code>> {
        let object = leaktop_cpython::code_of(frame).ok_or_else(|| PyTypeError::new_err("it is no frame"))?;
        let address = object.as_ptr() as usize;
        let known = self.codes.lock().get(&address).cloned();
        if let Some(code) = known.filter(|code| code.object.bind(object.py()).upgrade().is_some()) {
            return Ok(code);
        }
        let text = |name| PyResult::Ok(object.getattr(name)?.cast_into::<PyString>()?.to_string_lossy().into_owned());
        let (file, name) = (text("co_filename")?, text("co_name")?);
        let role = match name.as_str() {
            "_call_impl" if file.ends_with("torch/nn/modules/module.py") => Role::ModuleCall,
            "wrapper" if file.ends_with("torch/optim/optimizer.py") => Role::OptimizerStep,
            "_worker_loop" if file.ends_with("torch/utils/data/_utils/worker.py") => Role::DataWorker,
            _ if file.ends_with("torch/_dynamo/convert_frame.py") => Role::Compiler,
            name if name.contains("closure") || name == "<lambda>" => Role::Closure,
            _ => Role::Plain,
        };
        // A generator expression is used up by the line that has it, so it is no task.
        let flags = if name == "<genexpr>" { IS_FUNCTION } else { object.getattr("co_flags")?.extract()? };
        let owner = self.owners.of(&file);
        let file = if owner == Owner::User { cells::name(object.py(), file) } else { file };
        let (object, file_hash) = (PyWeakrefReference::new(&object)?.unbind(), FxBuildHasher.hash_one(&file));
        let code = Arc::new(Code { object, owner, file, file_hash, role, flags });
        let mut codes = self.codes.lock();
        if codes.len() >= MOST_CODES {
            codes.clear();
        }
        codes.insert(address, Arc::clone(&code));
        Ok(code)
    }

    fn stack<'py>(&self, py: Python<'py>) -> PyResult<Stack<'py>> {
        let (mut stack, mut is_called_back) = (Stack::default(), false);
        let mut starts_in_function = false;
        for frame in own_frames(py) {
            let code = self.code(&frame)?;
            starts_in_function = code.owner == Owner::User && code.flags & IS_FUNCTION != 0;
            stack.in_task |= code.owner == Owner::User && code.flags & CAN_SUSPEND != 0;
            let lines = match code.owner {
                Owner::User => Some(&mut stack.users),
                Owner::Library if stack.users.0.is_empty() => Some(&mut stack.libraries),
                _ => None,
            };
            if let Some(lines) = lines.filter(|lines| lines.0.len() < MOST_LINES)
                && let Some(line) = frame.getattr(intern!(py, "f_lineno"))?.extract()?
            {
                lines.add(&code, line);
            }
            match code.role {
                Role::Plain | Role::Compiler => {}
                Role::ModuleCall => {
                    stack.module_calls.push(frame.clone());
                    is_called_back = true;
                }
                Role::Closure => is_called_back = true,
                Role::OptimizerStep => stack.in_optimizer |= !is_called_back,
                Role::DataWorker => stack.in_data_worker = true,
            }
        }
        // A greenlet's stack begins with the function that it was given.
        stack.in_task |= starts_in_function;
        Ok(stack)
    }

    /// Whether a module that is called now is called by the program itself, and not by another module or the compiler.
    pub fn is_outside_modules(&self, py: Python<'_>) -> PyResult<bool> {
        for frame in own_frames(py) {
            if matches!(self.code(&frame)?.role, Role::ModuleCall | Role::Compiler) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Identifies the lines of this thread's stack.
    pub fn hash(&self, py: Python<'_>) -> u64 {
        self.stack(py).unwrap_or_default().hash()
    }
}

impl Stacks for Frames {
    fn key(&self) -> StackKey {
        let key = |py: Python<'_>| {
            let stack = self.stack(py).unwrap_or_default();
            let new_module_call = stack.take_new_module_call().unwrap_or_default();
            let module = self.modules.innermost(&stack.module_calls).unwrap_or_default();
            let Stack { in_data_worker, in_task, .. } = stack;
            StackKey { hash: stack.hash(), module, new_module_call, in_data_worker, in_task }
        };
        Python::try_attach(key).unwrap_or_default()
    }

    fn lines_hash(&self) -> u64 {
        Python::try_attach(|py| self.hash(py)).unwrap_or_default()
    }

    fn trace(&self) -> Trace {
        Python::try_attach(|py| self.stack(py).unwrap_or_default().trace()).unwrap_or_default()
    }
}
