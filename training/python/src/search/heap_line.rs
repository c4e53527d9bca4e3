//! Finds the line that grows the heap, by tracing Python's allocations for a few steps.

use leaktop_cpython::{Allocations, Object, Shape, stop_tracing_allocations};
use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use super::program::Program;
use super::walk::{Edge, Stage, Visitor, Walk};
use crate::owners::{Owner, Owners};
use crate::source::Line;

const LEAST_GROWTH_BYTES: f64 = 1024.0;
/// Tracing about doubles the cost of an allocation, so it ends early after this many.
const ENOUGH_ALLOCATIONS: u64 = 2_000_000;

/// Compares what each line has alive at step ends. What one step makes only for the next to replace cancels out.
pub struct HeapTrace {
    /// The steps since the first, and what was alive at the end of that.
    steps: u64,
    first: Option<FxHashMap<Line, usize>>,
    /// The number of allocations before the latest step, and up to its end.
    counts: [u64; 2],
}

impl HeapTrace {
    pub fn start(py: Python<'_>, is_users: impl Fn(&str) -> bool + Send + 'static) -> Option<Self> {
        Allocations::start(py, is_users).then_some(Self { steps: 0, first: None, counts: [0; 2] })
    }

    /// Takes in the end of a step. Gives whether tracing should go on.
    pub fn advance(&mut self, is_last: bool) -> bool {
        self.steps += u64::from(self.first.is_some());
        let read = |trace: &Allocations| {
            self.first.get_or_insert_with(|| trace.bytes_by_line());
            self.counts = [self.counts[1], trace.count()];
        };
        Allocations::read(read).is_some() && (self.steps == 0 || !(is_last || self.counts[1] > ENOUGH_ALLOCATIONS))
    }

    /// Ends tracing. Gives the line that has gained most, if that is at least `least` bytes per step.
    pub fn finish(self, py: Python<'_>, owners: &Owners, least: f64) -> Option<Line> {
        let last = leaktop_cpython::read(py, |heap| {
            let mut bytes = Allocations::read(Allocations::bytes_by_line)?;
            // numpy takes an array's data from malloc, so that is put down to the line that made the array. Those of
            // the latest step are left out, since the next may replace them.
            for array in arrays(&Program::new(heap, owners, &[])) {
                if let Some(line) = Allocations::read(|trace| trace.line_of(array, self.counts[0]))? {
                    *bytes.entry(line).or_default() += heap.own_size(array);
                }
            }
            Some(bytes)
        });
        stop_tracing_allocations(py);
        let first = self.first?;
        let gains =
            last??.into_iter().map(|(line, bytes)| (bytes.saturating_sub(*first.get(&line).unwrap_or(&0)), line));
        let (gain, line) = gains.max()?;
        (gain as f64 >= LEAST_GROWTH_BYTES.max(least * self.steps as f64)).then_some(line)
    }
}

fn arrays<'h>(program: &Program<'h>) -> Vec<Object<'h>> {
    struct Arrays<'h>(Vec<Object<'h>>);
    impl<'h> Visitor<'h> for Arrays<'h> {
        fn edge(&mut self, edge: Edge<'h>, shape: Shape, is_first: bool) {
            self.0.extend(Some(edge.to).filter(|_| is_first && shape == Shape::Array));
        }
    }
    let (mut walk, mut arrays) = (Walk::of(program), Arrays(Vec::new()));
    let reachable = Stage::ALL.into_iter().filter(|stage| ![Stage::Gradients, Stage::Garbage].contains(stage));
    reachable.for_each(|stage| walk.run(stage, program, &mut arrays));
    arrays.0
}

/// The same for a data loader's worker, which drives it from Python between two batches.
#[pyclass]
pub struct WorkerTrace(Option<HeapTrace>, Owners);

#[pymethods]
impl WorkerTrace {
    /// With `takes_libraries`, a library's line counts as the user's.
    #[new]
    fn new(py: Python<'_>, machinery: Vec<std::path::PathBuf>, takes_libraries: bool) -> Self {
        let owners = Owners::new(machinery);
        let judge = owners.clone();
        let is_own = move |file: &str| judge.is_users(file) || (takes_libraries && judge.of(file) == Owner::Library);
        Self(HeapTrace::start(py, is_own), owners)
    }

    fn advance(&mut self, is_last: bool) -> bool {
        self.0.as_mut().is_some_and(|trace| trace.advance(is_last))
    }

    fn finish(&mut self, py: Python<'_>) -> Option<Line> {
        self.0.take()?.finish(py, &self.1, 0.0)
    }
}
