//! Reads Python's call stack, and tells the user's lines from those of libraries and of torch.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use leaktop_probe::Trace;
use leaktop_protocol::site::Line;
use parking_lot::Mutex;
use pyo3::intern;
use pyo3::prelude::*;
use rustc_hash::FxHashMap;

/// Deeper calls are left out, so that recursion does not make endless sites.
const MOST_LINES: usize = 48;
/// A program that keeps compiling new code must not fill the cache.
const MOST_CODES: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    User,
    Library,
    /// Python's standard library, torch, generated code and leaktop itself.
    Machinery,
}

/// What a function means for the calls below it.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Plain,
    ModuleCall,
    OptimizerStep,
    /// An optimizer calls this back, so what it runs is not the optimizer's.
    Closure,
    DataWorker,
}

struct Code {
    /// Kept so that its address stays its own.
    _object: Py<PyAny>,
    file: String,
    owner: Owner,
    role: Role,
}

/// One thread's stack.
#[derive(Default)]
pub struct Stack<'py> {
    pub trace: Trace,
    /// The frame of the outermost module call.
    pub module_call: Option<Bound<'py, PyAny>>,
    pub in_data_worker: bool,
}

pub struct Frames {
    get_frame: Py<PyAny>,
    /// The folders of machinery.
    machinery: Vec<PathBuf>,
    codes: Mutex<FxHashMap<usize, Arc<Code>>>,
}

impl Frames {
    pub fn new(py: Python<'_>, machinery: Vec<PathBuf>) -> PyResult<Self> {
        Ok(Self { get_frame: py.import("sys")?.getattr("_getframe")?.unbind(), machinery, codes: Mutex::default() })
    }

    pub fn owner(&self, file: &str) -> Owner {
        let is_installed = |path: &Path| path.iter().any(|part| part == "site-packages" || part == "dist-packages");
        let path = Path::new(file);
        // The standard library's folder may have site-packages inside it.
        let is_within = |folder: &PathBuf| path.strip_prefix(folder).is_ok_and(|rest| !is_installed(rest));
        let is_typed = ["<stdin>", "<string>", "<ipython-", "<python-input-"].iter().any(|name| file.starts_with(name));
        let is_generated = (file.starts_with('<') && !is_typed) || file.contains("/torchinductor_");
        if is_generated || self.machinery.iter().any(is_within) {
            Owner::Machinery
        } else if is_installed(path) {
            Owner::Library
        } else {
            Owner::User
        }
    }

    fn code(&self, object: Bound<'_, PyAny>) -> PyResult<Arc<Code>> {
        let address = object.as_ptr() as usize;
        if let Some(code) = self.codes.lock().get(&address) {
            return Ok(Arc::clone(code));
        }
        let text = |name| PyResult::Ok(object.getattr(name)?.str()?.to_string_lossy().into_owned());
        let (file, name) = (text("co_filename")?, text("co_name")?);
        let role = match name.as_str() {
            "_call_impl" if file.ends_with("torch/nn/modules/module.py") => Role::ModuleCall,
            "wrapper" if file.ends_with("torch/optim/optimizer.py") => Role::OptimizerStep,
            "_worker_loop" if file.ends_with("torch/utils/data/_utils/worker.py") => Role::DataWorker,
            name if name.contains("closure") || name == "<lambda>" => Role::Closure,
            _ => Role::Plain,
        };
        let code = Arc::new(Code { _object: object.unbind(), owner: self.owner(&file), file, role });
        let mut codes = self.codes.lock();
        let forgotten = (codes.len() >= MOST_CODES).then(|| std::mem::take(&mut *codes));
        codes.insert(address, Arc::clone(&code));
        // Dropping a code object can run Python.
        drop(codes);
        drop(forgotten);
        Ok(code)
    }

    pub fn stack<'py>(&self, py: Python<'py>) -> PyResult<Stack<'py>> {
        let mut stack = Stack::default();
        let (mut library_lines, mut is_called_back) = (Vec::new(), false);
        let mut frame = self.get_frame.bind(py).call0()?;
        while !frame.is_none() {
            let code = self.code(frame.getattr(intern!(py, "f_code"))?)?;
            let lines = match code.owner {
                Owner::User => Some(&mut stack.trace.stack),
                Owner::Library if stack.trace.stack.is_empty() => Some(&mut library_lines),
                _ => None,
            };
            if let Some(lines) = lines.filter(|lines| lines.len() < MOST_LINES) {
                let line: Option<u32> = frame.getattr(intern!(py, "f_lineno"))?.extract()?;
                lines.extend(line.map(|line| Line { file: code.file.clone(), line }));
            }
            match code.role {
                Role::Plain => {}
                Role::ModuleCall => (stack.module_call, is_called_back) = (Some(frame.clone()), true),
                Role::Closure => is_called_back = true,
                Role::OptimizerStep => stack.trace.in_optimizer |= !is_called_back,
                Role::DataWorker => stack.in_data_worker = true,
            }
            frame = frame.getattr(intern!(py, "f_back"))?;
        }
        // A program that is installed as a package is all "library".
        match stack.trace.stack.is_empty() {
            true => stack.trace.stack = library_lines,
            false => stack.trace.library = library_lines.into_iter().next(),
        }
        // A comprehension is a call of its own line.
        stack.trace.stack.dedup();
        Ok(stack)
    }
}
