//! Answers the diagnosis's questions about the program's objects.
//!
//! Each answer is one native read, on the thread that asks. It runs no Python code, so it cannot start a finalizer, lose
//! a signal handler's exception or show in a profiler, and no other thread can change an object under it.

mod address_set;
mod backlog;
mod cycles;
mod describe;
mod heap_line;
mod holders;
mod inventory;
mod limits;
mod notebook;
mod options;
mod path;
mod program;
mod roles;
mod route;
mod runtime;
mod sizes;
mod spelling;
mod walk;

use std::sync::Arc;

use leaktop_cpython::{live_tensor, stop_tracing_allocations, without_collection};
use leaktop_diagnosis::{ContainerGrowth, Holder, Kept, LineSearch, Objects, Optimizers, Ownership, Reach, Search};
use leaktop_probe::{Backlog, LiveTensor};
use parking_lot::Mutex;
use pyo3::prelude::*;

use self::heap_line::HeapTrace;
pub use self::heap_line::WorkerTrace;
use self::holders::Leak;
use self::inventory::Inventory;
pub use self::notebook::tensors_behind;
use self::program::Program;
pub use self::roles::role_addresses;
use crate::cells;
use crate::owners::Owners;
use crate::source::Line;

pub struct Searches {
    owners: Arc<Owners>,
    /// The agent's `Optimizers`.
    optimizers: Py<PyAny>,
    /// The method that lists TorchScript's functions.
    list_traced: Option<Py<PyAny>>,
    inventory: Mutex<Inventory>,
    trace: Mutex<Option<HeapTrace>>,
}

impl Searches {
    pub fn new(owners: Arc<Owners>, optimizers: &Bound<'_, PyAny>) -> Self {
        let list_traced =
            || optimizers.py().import("torch.jit._state")?.getattr("_python_cu")?.getattr("get_functions");
        let (inventory, trace) = Default::default();
        Self {
            owners,
            optimizers: optimizers.clone().unbind(),
            list_traced: list_traced().ok().map(Bound::unbind),
            inventory,
            trace,
        }
    }

    fn read<T>(&self, py: Python<'_>, made: &[Line], work: impl FnOnce(&Program) -> T + Send) -> Option<T> {
        leaktop_cpython::read(py, |heap| work(&Program::new(heap, &self.owners, made)))
    }
}

/// Gives a holder's line the name that the user knows its file by.
fn name_cells(py: Python<'_>, holder: &mut Holder) {
    if let Some(store) = &mut holder.store {
        store.line.file = cells::name(py, std::mem::take(&mut store.line.file));
    }
}

impl Backlog for Searches {
    fn find(&self, leaks: Vec<Vec<Kept>>, take: &mut dyn FnMut(&[LiveTensor])) {
        let leak = |sample| Leak { sample, made: Vec::new(), is_many: true, are_casts: false };
        let leaks: Vec<_> = leaks.into_iter().map(leak).collect();
        Python::try_attach(|py| {
            let find = |program: &Program| {
                backlog::find(program, &leaks).into_iter().map(|it| program.heap.keep(it)).collect()
            };
            let tensors: Vec<_> = self.read(py, &[], find).unwrap_or_default();
            take(&Vec::from_iter(tensors.iter().filter_map(|tensor| live_tensor(tensor.bind(py)))));
        });
    }
}

impl Objects for Searches {
    fn holders(&self, leaks: &[Search]) -> Vec<Ownership> {
        let leak = |Search { kept, lines, is_many, are_casts }: &Search| Leak {
            sample: kept.to_vec(),
            made: lines.iter().map(cells::pythons_line).collect(),
            is_many: *is_many,
            are_casts: *are_casts,
        };
        let leaks: Vec<_> = leaks.iter().map(leak).collect();
        let made: Vec<_> = leaks.iter().flat_map(|leak| leak.made.clone()).collect();
        let found = Python::try_attach(|py| {
            let mut holders = self.read(py, &made, |program| holders::Search::run(program, &leaks).holders())?;
            for ownership in &mut holders {
                if let Ownership::Held(holder) = ownership {
                    name_cells(py, holder);
                }
            }
            Some(holders)
        });
        found.flatten().unwrap_or_default()
    }

    fn inventory(&self, reach: Reach, least_bytes: u64) -> Vec<ContainerGrowth> {
        let found = Python::try_attach(|py| {
            let count = |list: &Py<PyAny>| without_collection(py, || list.bind(py).call0()?.len()).ok();
            let traced_graphs = self.list_traced.as_ref().and_then(count).map(|count| count as u64);
            let mut all =
                self.read(py, &[], |program| self.inventory.lock().take(program, reach, least_bytes, traced_graphs))?;
            all.iter_mut().flat_map(|growth| &mut growth.holder).for_each(|holder| name_cells(py, holder));
            Some(all)
        });
        found.flatten().unwrap_or_default()
    }

    fn optimizers(&self) -> Option<Optimizers> {
        Python::try_attach(|py| {
            self.read(py, &[], |program| roles::optimizers(program, program.heap.object(&self.optimizers)))
        })?
    }

    fn heap_line(&self, least: f64, is_last: bool) -> LineSearch {
        let progress = Python::try_attach(|py| {
            let mut running = self.trace.lock();
            let Some(trace) = running.as_mut() else {
                let owners = Arc::clone(&self.owners);
                *running = HeapTrace::start(py, move |file| owners.is_users(file));
                return running.as_ref().map(|_| LineSearch::Running);
            };
            if trace.advance(is_last) {
                return Some(LineSearch::Running);
            }
            let line = running.take()?.finish(py, &self.owners, least);
            Some(LineSearch::Done(line.map(|line| cells::line(py, line))))
        });
        progress.flatten().unwrap_or(LineSearch::Done(None))
    }
}

/// The live instances of a class and of its subclasses.
#[pyfunction]
pub fn instances_of(py: Python<'_>, class: Py<PyAny>) -> Vec<Py<PyAny>> {
    let found = leaktop_cpython::read(py, |heap| {
        let (class, mut found, mut answers) = (heap.object(&class), Vec::new(), rustc_hash::FxHashMap::default());
        heap.each_tracked(|object| {
            if *answers.entry(object.class()).or_insert_with(|| object.is_instance(class)) {
                found.push(heap.keep(object));
            }
        });
        found
    });
    found.unwrap_or_default()
}

/// Ends any tracing of allocations, as a session ends and in a new fork.
#[pyfunction]
pub fn stop_tracing(py: Python<'_>) {
    stop_tracing_allocations(py);
}
