//! Counts the entries of the program's containers now and then, to find those that grow along with the heap.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use leaktop_cpython::{Heap, Object, Shape};
use leaktop_diagnosis::{ContainerGrowth, Contents, Holder, Reach};
use memmap2::MmapMut;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::program::Program;
use super::route::Route;
use super::walk::{Edge, Parent, Stage, Visitor, Walk};
use super::{describe, runtime, sizes};

/// Libraries and data sets have very many short containers, so there only longer ones are counted. Few deques and
/// ordered dictionaries have any entries, and a library's registry is often one of them.
const LONG: usize = 8;
const LONG_IF_RARE: usize = 2;
/// What a container with more entries than this holds is data, and no longer near the user's variables.
const NEAR_ENTRIES: usize = 64;
const LONG_BUFFER_BYTES: usize = 4096;
const MOST_WEIGHED: usize = 256;
const MOST_NAMED: usize = 6;

/// A container's key, its length, and the address of its newest entry, which tells it from one that has taken its place.
type Count = [usize; 3];

/// Between two counts it keeps only numbers, and those off the heap that is being measured.
#[derive(Default)]
pub struct Inventory {
    /// The counts in the order of their keys.
    counts: Option<MmapMut>,
    garbage: Garbage,
    traced_graphs: Option<u64>,
    compiled_frames: Option<u64>,
    taken: u64,
}

#[derive(Clone, Copy, Default)]
struct Garbage {
    objects: u64,
    bytes: u64,
    opaque: u64,
}

struct Grown<'h> {
    edge: Edge<'h>,
    length: usize,
    added: usize,
}

struct Counter<'a, 'h> {
    heap: &'h Heap<'h>,
    stage: Stage,
    before: &'a [Count],
    counts: Vec<Count>,
    grown: Vec<Grown<'h>>,
    /// For each object, whether the user's variables lead to it through no large container.
    is_near: Vec<bool>,
    /// Whether that holds for what the current object refers to. If so, and if it has attributes and no positions, its
    /// address and how many references it has shown.
    are_children_near: bool,
    slot: Option<(usize, usize)>,
    garbage: Garbage,
}

impl<'h> Visitor<'h> for Counter<'_, 'h> {
    fn enter(&mut self, number: usize, object: Object<'h>) {
        self.are_children_near = self.is_near[number] && self.heap.length(object) <= NEAR_ENTRIES;
        let has_names = self.are_children_near && matches!(self.heap.shape(object), Shape::Dict | Shape::Other);
        self.slot = has_names.then_some((object.address(), 0));
    }

    #[inline]
    fn edge(&mut self, edge: Edge<'h>, shape: Shape, is_first: bool) {
        let is_variable = edge.from.variable().is_some();
        let is_near = self.stage <= Stage::Code && (is_variable || self.are_children_near);
        if is_first {
            self.is_near.push(is_near);
        }
        if self.stage == Stage::Garbage {
            return self.add_garbage(edge.to, shape, is_first);
        }
        if is_first && shape.is_container() && shape != Shape::Tuple {
            let length = self.used_length(edge.to);
            let is_rare = || shape == Shape::Deque || edge.to.class().full_name() == "collections.OrderedDict";
            if length >= LONG || (length > 0 && is_near) || (length >= LONG_IF_RARE && is_rare()) {
                self.count(edge.to.address(), length, edge);
            }
        }
        if let Some((parent, position)) = self.slot.as_mut().filter(|_| !is_variable) {
            *position += 1;
            let key = FxBuildHasher.hash_one((*parent, *position));
            self.count_by_slot(key as usize, edge);
        }
    }
}

impl<'h> Counter<'_, 'h> {
    /// A container's entries, without the slots of a list that are still empty. Few lists have any, so each is sampled.
    fn used_length(&self, container: Object<'h>) -> usize {
        let length = self.heap.length(container);
        let is_empty =
            |sample: usize| container.element(length - 1 - sample * length / LONG).is_some_and(Object::is_none);
        let has_slots = length > NEAR_ENTRIES && self.heap.shape(container) == Shape::List && (0..LONG).any(is_empty);
        if has_slots { container.elements().filter(|entry| !entry.is_none()).count() } else { length }
    }

    /// What is replaced by a longer copy of itself is known by the variable or the attribute that has it.
    fn count_by_slot(&mut self, key: usize, edge: Edge<'h>) {
        let is_buffer = || ["str", "bytes", "bytearray"].contains(&edge.to.class().full_name());
        let length = match self.heap.shape(edge.to) {
            Shape::List => self.used_length(edge.to),
            shape if shape == Shape::Array || is_buffer() => {
                Some(self.heap.own_size(edge.to)).filter(|&it| it >= LONG_BUFFER_BYTES).unwrap_or(0)
            }
            _ => 0,
        };
        if length > 0 {
            self.count(key, length, edge);
        }
    }

    fn count(&mut self, key: usize, length: usize, edge: Edge<'h>) {
        let newest = match self.heap.shape(edge.to) {
            Shape::List => {
                edge.to.element(self.heap.length(edge.to) - 1).filter(|it| !it.is_none()).map_or(0, Object::address)
            }
            Shape::Dict | Shape::Deque => self.fold_entries(edge.to, 0, |_, entry| entry),
            _ => 0,
        };
        self.counts.push([key, length, newest]);
        let before = self.before.binary_search_by_key(&key, |count| count[0]).map(|index| self.before[index]);
        if let Ok([_, old_length, old_newest]) = before
            && length > old_length
            && (old_newest == 0 || self.fold_entries(edge.to, false, |has_it, entry| has_it || entry == old_newest))
        {
            self.grown.push(Grown { edge, length, added: length - old_length });
        }
    }

    /// Folds the addresses of a container's entries, or of a dictionary's keys.
    fn fold_entries<T: Copy>(&self, container: Object<'h>, mut state: T, step: impl Fn(T, usize) -> T) -> T {
        self.heap.each_entry(container, |key, value| state = step(state, key.unwrap_or(value).address()));
        state
    }

    fn add_garbage(&mut self, object: Object<'h>, shape: Shape, is_first: bool) {
        // A string or a number with another reference may outlive the garbage.
        if is_first || (shape == Shape::Leaf && object.references() == 1) {
            self.garbage.objects += 1;
            self.garbage.bytes += self.heap.own_size(object) as u64;
            self.garbage.opaque += u64::from(sizes::is_opaque(self.heap, object));
        }
    }
}

impl Inventory {
    /// Gives what has grown since the last time. Only those that have added `least_bytes` are named, and those whose
    /// size says nothing. `traced_graphs` is the number of functions that TorchScript has.
    pub fn take(
        &mut self,
        program: &Program,
        reach: Reach,
        least_bytes: u64,
        traced_graphs: Option<u64>,
    ) -> Vec<ContainerGrowth> {
        let (heap, mut walk) = (program.heap, Walk::of(program));
        let before = self.counts.as_deref().map_or(&[][..], bytemuck::cast_slice);
        let (counts, grown, is_near, are_children_near, slot, garbage) = Default::default();
        let mut counter =
            Counter { heap, stage: Stage::Variables, before, counts, grown, is_near, are_children_near, slot, garbage };
        let last = if reach == Reach::Whole { Stage::Garbage } else { Stage::Code };
        for stage in Stage::ALL.into_iter().filter(|&stage| stage != Stage::Gradients && stage <= last) {
            (counter.stage, counter.are_children_near, counter.slot) = (stage, stage == Stage::Code, None);
            walk.run(stage, program, &mut counter);
        }
        for (number, &(scope, name, to)) in
            walk.variables.iter().enumerate().filter(|it| program.scopes[it.1.0].is_users)
        {
            let variable = program.describe(&program.scopes[scope], name);
            let key = FxBuildHasher.hash_one((variable.name, variable.place));
            counter.count_by_slot(key as usize, Edge { from: Parent::of_variable(number), to });
        }
        let Counter { mut counts, grown, garbage, .. } = counter;

        let mut all = self.runtime_growth(program, garbage, traced_graphs);
        let mut named = 0;
        for (edge, growth) in weigh(program, grown) {
            let is_worthy = named < MOST_NAMED && (growth.bytes >= least_bytes || growth.contents != Contents::Numbers);
            named += usize::from(is_worthy);
            let holder = is_worthy.then(|| describe::holder(program, &Route::to(program, &walk, edge), &[], true));
            all.push(ContainerGrowth { holder, ..growth });
        }
        drop(walk);
        counts.sort_unstable();
        self.counts = MmapMut::map_anon(size_of_val(&*counts)).ok().filter(|_| !counts.is_empty());
        self.counts.iter_mut().for_each(|map| map.copy_from_slice(bytemuck::cast_slice(&counts)));
        all
    }

    fn runtime_growth(
        &mut self,
        program: &Program,
        garbage: Garbage,
        traced_graphs: Option<u64>,
    ) -> Vec<ContainerGrowth> {
        let (heap, source) = (program.heap, &program.source);
        let (before, graphs_before) = (std::mem::replace(&mut self.garbage, garbage), self.traced_graphs);
        (self.traced_graphs, self.taken) = (traced_graphs, self.taken + 1);
        let growth = |holder: Holder, length, added| ContainerGrowth {
            holder: Some(holder),
            length,
            added,
            bytes: 0,
            contents: Contents::Opaque,
        };
        let mut all = Vec::new();
        if let Some((now, before)) = traced_graphs.zip(graphs_before).filter(|(now, before)| now > before) {
            all.push(growth(runtime::traced_graphs(source), now, now - before));
        }
        let frames = heap.namespace("torch._dynamo.convert_frame").and_then(|it| it.item("FRAME_COUNTER")?.integer());
        let frames_before = std::mem::replace(&mut self.compiled_frames, frames.map(|count| count as u64));
        if let Some((now, before)) = self.compiled_frames.zip(frames_before).filter(|(now, before)| now > before) {
            all.push(growth(runtime::compiled_graphs(source), now, now - before));
        }
        let profiles =
            heap.namespace("torch.autograd.profiler").and_then(|it| it.item("_is_profiler_enabled")?.integer());
        if profiles == Some(1) && self.taken > 1 {
            all.push(growth(runtime::profiler(source), self.taken, 1));
        }
        if garbage.objects > before.objects && self.taken > 1 {
            // If objects of unknown size are among it, their number tells whether they can account for the heap's growth.
            let (contents, length, earlier) = match garbage.opaque > before.opaque {
                true => (Contents::Opaque, garbage.opaque, before.opaque),
                false => (Contents::Objects, garbage.objects, before.objects),
            };
            let (holder, bytes) =
                (runtime::garbage(source, heap.collects()), garbage.bytes.saturating_sub(before.bytes));
            all.push(ContainerGrowth { bytes, contents, ..growth(holder, length, length - earlier) });
        }
        all
    }
}

/// The heaviest first. Containers that grow alike, such as the hooks of each layer, are one.
fn weigh<'h>(program: &Program<'h>, mut grown: Vec<Grown<'h>>) -> Vec<(Edge<'h>, ContainerGrowth)> {
    let (heap, mut seen) = (program.heap, FxHashSet::default());
    let closed = program.scopes.iter().filter_map(|scope| scope.globals).collect();
    grown.retain(|grown| seen.insert(grown.edge.to));
    grown.sort_by_key(|grown| Reverse(grown.added));
    let (mut weighed, mut groups): (Vec<(Edge, ContainerGrowth)>, _) = (Vec::new(), FxHashMap::default());
    for Grown { edge, length, added } in grown.into_iter().take(MOST_WEIGHED) {
        let (bytes, contents) = match heap.shape(edge.to).is_container() {
            true => sizes::of_newest(heap, edge.to, added, &closed),
            false => (added as u64, Contents::Objects),
        };
        // Each series of a log is small, however many there are.
        let kind = if contents == Contents::Numbers { edge.to } else { edge.to.class() };
        let group = *groups
            .entry((kind, heap.deque_limit(edge.to), length, added, bytes.checked_ilog2()))
            .or_insert_with(|| {
                weighed.push((
                    edge,
                    ContainerGrowth {
                        length: length as u64,
                        added: added as u64,
                        contents,
                        ..ContainerGrowth::default()
                    },
                ));
                weighed.len() - 1
            });
        weighed[group].1.bytes += bytes;
    }
    weighed.sort_by_key(|(_, growth)| Reverse(growth.bytes));
    weighed
}
