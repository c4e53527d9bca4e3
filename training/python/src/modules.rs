//! Names the program's modules by their place in their model, and asks what they own.
//!
//! Naming runs within operators, so it reads only dictionaries, and runs no bytecode.

use std::sync::Arc;

use leaktop_cpython::without_collection;
use leaktop_probe::{Model, ModuleId, RoleAddresses};
use parking_lot::Mutex;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyWeakrefReference};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::search;

/// A program that keeps making modules must not fill these tables.
const MOST_NAMES: usize = 50_000;
const FEWEST_TO_PRUNE: usize = 64;

/// The class of the outermost module, and the dotted path from there.
type Name = (String, String);

#[derive(Default)]
struct Tables {
    /// By address. The weak reference tells whether that has been reused.
    known: FxHashMap<usize, (Arc<Py<PyWeakrefReference>>, ModuleId)>,
    prune_at: usize,
    /// Ids go by name, so that a loss module that is made anew in each step keeps its own.
    ids: FxHashMap<Name, ModuleId>,
    names: Vec<Name>,
}

pub struct Modules {
    /// It is never locked across a call into Python.
    tables: Mutex<Tables>,
    /// `object.__getattribute__`, which no subclass overrides.
    get_attribute: Py<PyAny>,
    torch: Py<PyModule>,
    /// The agent's `Optimizers`.
    optimizers: Py<PyAny>,
}

impl Modules {
    pub fn new(py: Python<'_>, optimizers: Py<PyAny>) -> PyResult<Self> {
        Ok(Self {
            tables: Mutex::default(),
            get_attribute: py.get_type::<PyAny>().getattr("__getattribute__")?.unbind(),
            torch: py.import("torch")?.unbind(),
            optimizers,
        })
    }

    fn id_of(&self, module: &Bound<'_, PyAny>) -> Option<ModuleId> {
        let (weak, id) = self.tables.lock().known.get(&(module.as_ptr() as usize)).cloned()?;
        weak.bind(module.py()).upgrade().map(|_| id)
    }

    /// The innermost of some running module calls, given innermost first, that belongs to the outermost's model.
    pub fn innermost(&self, calls: &[Bound<'_, PyAny>]) -> PyResult<ModuleId> {
        let Some((outermost, inner)) = calls.split_last() else { return Ok(0) };
        let py = outermost.py();
        let module = |frame: &Bound<'_, PyAny>| {
            frame.getattr(intern!(py, "f_locals"))?.get_item(intern!(py, "self")).map(Bound::unbind)
        };
        let root = module(outermost)?.into_bound(py);
        let root_id = self.id_of(&root).map_or_else(|| self.add_tree(root), Ok)?;
        for frame in inner {
            if let Some(id) = self.id_of(module(frame)?.bind(py)) {
                return Ok(id);
            }
        }
        Ok(root_id)
    }

    fn add_tree(&self, root: Bound<'_, PyAny>) -> PyResult<ModuleId> {
        let (py, class) = (root.py(), root.get_type().name()?.to_string());
        self.prune(py);
        let (mut pending, mut seen) = (vec![(root.clone(), String::new())], FxHashSet::default());
        while let Some((module, path)) = pending.pop() {
            if !seen.insert(module.as_ptr() as usize) {
                continue;
            }
            let attributes =
                self.get_attribute.bind(py).call1((&module, intern!(py, "__dict__")))?.cast_into::<PyDict>()?;
            let children =
                attributes.get_item(intern!(py, "_modules"))?.and_then(|children| children.cast_into::<PyDict>().ok());
            let children: Vec<_> =
                children.iter().flat_map(|children| children.iter()).filter(|child| !child.1.is_none()).collect();
            for (name, child) in children.into_iter().rev() {
                let name = name.cast_into::<PyString>()?.to_string_lossy().into_owned();
                pending.push((child, if path.is_empty() { name } else { format!("{path}.{name}") }));
            }
            let weak = Arc::new(PyWeakrefReference::new(&module)?.unbind());
            let mut tables = self.tables.lock();
            let id = tables.id((class.clone(), path));
            tables.known.insert(module.as_ptr() as usize, (weak, id));
        }
        Ok(self.id_of(&root).unwrap_or(0))
    }

    fn prune(&self, py: Python<'_>) {
        let mut tables = self.tables.lock();
        if tables.known.len() > tables.prune_at {
            // An upgrade only counts a reference, and a weak reference with no callback runs nothing as it dies.
            tables.known.retain(|_, (weak, _)| weak.bind(py).upgrade().is_some());
            tables.prune_at = FEWEST_TO_PRUNE.max(2 * tables.known.len());
        }
    }
}

impl Tables {
    fn id(&mut self, name: Name) -> ModuleId {
        if !self.ids.contains_key(&name) && self.names.len() < MOST_NAMES {
            self.names.push(name.clone());
            self.ids.insert(name.clone(), self.names.len() as ModuleId);
        }
        self.ids.get(&name).copied().unwrap_or(0)
    }
}

impl Model for Modules {
    fn name(&self, module: ModuleId) -> Option<Name> {
        self.tables.lock().names.get((module as usize).checked_sub(1)?).cloned()
    }

    fn role_addresses(&self) -> Option<RoleAddresses> {
        let known: Vec<_> = self.tables.lock().known.values().cloned().collect();
        let read = |py: Python<'_>| {
            leaktop_cpython::read(py, |heap| {
                let alive = known.iter().filter_map(|(weak, id)| Some((heap.object(weak).weak_target()?, *id)));
                search::role_addresses(heap, &Vec::from_iter(alive), heap.object(&self.optimizers))
            })
        };
        Python::try_attach(read)?
    }

    fn memory_limit(&self, ordinal: i8) -> Option<u64> {
        let limit = |py: Python<'_>| {
            let torch = self.torch.bind(py);
            let fraction: f64 = torch.getattr("_C")?.call_method1("_cuda_getMemoryFraction", (ordinal,))?.extract()?;
            let properties = torch.getattr("cuda")?.call_method1("_get_device_properties", (ordinal,))?;
            PyResult::Ok((fraction * properties.getattr("total_memory")?.extract::<f64>()?) as u64)
        };
        Python::try_attach(|py| without_collection(py, || limit(py)).ok())?
    }
}
