//! Picks the object that grows from the paths to a leak's tensors.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::path::{self, Step, edges_to};
use super::program::Program;
use super::walk::{Edge, Walk};

/// Fewer entries, or threads, than this are no pile.
pub const FEWEST: usize = 3;

/// A reference to one of a leak's tensors, with that tensor's index in the sample.
pub type Hit<'h> = (Edge<'h>, usize);

/// The way from a variable to the holder, and on from there to one of the tensors.
pub struct Route<'h> {
    pub to_holder: Vec<Step<'h>>,
    pub beyond: Vec<Step<'h>>,
    /// How many threads have such a variable.
    pub threads: usize,
}

impl<'h> Route<'h> {
    /// The route to an object that is a holder itself.
    pub fn to(program: &Program<'h>, walk: &Walk<'h>, edge: Edge<'h>) -> Self {
        Self::ending_at(path::name(program, walk, &edges_to(walk, edge)), usize::MAX, 1)
    }

    fn ending_at(mut path: Vec<Step<'h>>, holder: usize, threads: usize) -> Self {
        let beyond = path.split_off(holder.saturating_add(1).min(path.len()));
        // A variable of a suspended generator says more than the way to the generator.
        let start = path.iter().rposition(|step| step.variable.is_some()).unwrap_or(0);
        path.drain(..start);
        path[0].text = path[0].variable.as_ref().map(|variable| variable.name.clone());
        Self { to_holder: path, beyond, threads }
    }

    pub fn holder(&self) -> &Step<'h> {
        &self.to_holder[self.to_holder.len() - 1]
    }

    pub fn steps(&self) -> impl DoubleEndedIterator<Item = &Step<'h>> {
        self.to_holder.iter().chain(&self.beyond)
    }
}

/// The paths to some hits, merged.
pub struct Tree<'h> {
    /// The tensors at or below each edge.
    tensors: FxHashMap<Edge<'h>, BTreeSet<usize>>,
    children: FxHashMap<Edge<'h>, Vec<Edge<'h>>>,
    pub roots: Vec<Edge<'h>>,
}

impl<'h> Tree<'h> {
    pub fn new<'a>(walk: &Walk<'h>, hits: impl IntoIterator<Item = &'a Hit<'h>>) -> Self
    where
        'h: 'a,
    {
        let mut tree = Self { tensors: FxHashMap::default(), children: FxHashMap::default(), roots: Vec::new() };
        for &(hit, tensor) in hits {
            let mut above = None;
            for edge in edges_to(walk, hit) {
                if !tree.tensors.contains_key(&edge) {
                    above.map_or(&mut tree.roots, |above| tree.children.entry(above).or_default()).push(edge);
                }
                tree.tensors.entry(edge).or_default().insert(tensor);
                above = Some(edge);
            }
        }
        tree
    }

    pub fn count(&self, edge: Edge<'h>) -> usize {
        self.tensors[&edge].len()
    }

    /// The tensors that any of these edges leads to.
    pub fn behind<'a>(&self, edges: impl IntoIterator<Item = &'a Edge<'h>>) -> BTreeSet<usize>
    where
        'h: 'a,
    {
        edges.into_iter().flat_map(|edge| &self.tensors[edge]).copied().collect()
    }

    /// The first of the edges with most tensors. One that leads further beats a variable that is the tensor itself.
    fn heaviest(&self, edges: &[Edge<'h>]) -> Option<Edge<'h>> {
        edges.iter().copied().min_by_key(|&edge| Reverse((self.count(edge), self.children.contains_key(&edge))))
    }

    /// Threads that pile up each have the same variable of the same function. Gives the roots of most such threads.
    fn in_threads(&self, program: &Program<'h>, walk: &Walk<'h>) -> Vec<Edge<'h>> {
        let mut alike: BTreeMap<_, BTreeMap<usize, Edge<'h>>> = BTreeMap::new();
        for &root in &self.roots {
            if let Some((scope, name, _)) = root.from.variable().map(|variable| walk.variables[variable])
                && let Some((frame, thread, _)) = &program.scopes[scope].call
            {
                alike
                    .entry((frame.code.file(), frame.code.first_line(), name.text()))
                    .or_default()
                    .insert(*thread, root);
            }
        }
        alike.into_values().max_by_key(BTreeMap::len).unwrap_or_default().into_values().collect()
    }

    /// `births` has the step of each tensor of the sample.
    pub fn route(&self, program: &Program<'h>, walk: &Walk<'h>, births: &[u64], is_many: bool) -> Option<Route<'h>> {
        let (heaviest, threads) = (self.heaviest(&self.roots)?, self.in_threads(program, walk));
        let in_threads = threads.len() >= FEWEST - 1 && self.behind(&threads).len() > self.count(heaviest);
        let first = if in_threads { self.heaviest(&threads)? } else { heaviest };
        let edges: Vec<_> =
            std::iter::successors(Some(first), |edge| self.heaviest(self.children.get(edge)?)).collect();
        let path = path::name(program, walk, &edges);

        let count = |at: usize| self.count(edges[path[at].edge]);
        let span = |at: usize| span(births, &self.tensors[&edges[path[at].edge]]);
        let end = if in_threads {
            path.iter().rposition(Step::is_attribute).unwrap_or(0)
        } else if !is_many {
            (1..path.len()).rfind(|&at| path[at].is_attribute() || count(at) * 2 > count(at - 1)).unwrap_or(0)
        } else if span(0) > 1 {
            // Entries are added over time, so the holder is the last object that has tensors of all ages below it.
            (0..path.len()).rfind(|&at| span(at) * 2 > span(0))?
        } else {
            // All are new, as when each of many hooks keeps the latest activation.
            let rank =
                |&at: &usize| (path[at].is_hooks(program.heap), program.heap.length(path[at].object), Reverse(at));
            (0..path.len()).max_by_key(rank)?
        };
        let end = before_repeats(&path, end);
        Some(Route::ending_at(path, end, if in_threads { threads.len() } else { 1 }))
    }
}

/// The steps from the oldest of some tensors to the newest.
pub fn span(births: &[u64], tensors: &BTreeSet<usize>) -> u64 {
    let steps = || tensors.iter().map(|&tensor| births[tensor]);
    steps().max().unwrap_or(0) - steps().min().unwrap_or(0)
}

/// A linked list is held by its head.
fn before_repeats(path: &[Step], end: usize) -> usize {
    let repeats = |step: &Step| {
        let is_alike = |other: &&Step| other.text == step.text && other.object.class() == step.object.class();
        step.is_attribute() && path.iter().filter(is_alike).count() > FEWEST
    };
    (1..=end).find(|&at| repeats(&path[at])).unwrap_or(end)
}
