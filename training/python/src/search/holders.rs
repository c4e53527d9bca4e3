//! Finds what keeps the tensors of some leaks alive.

use std::collections::BTreeSet;

use leaktop_cpython::{Heap, Object, Shape};
use leaktop_diagnosis::{Holder, Kept, Ownership};
use rustc_hash::FxHashMap;

use super::path::edges_to;
use super::program::{Program, derives_from};
use super::route::{FEWEST, Hit, Route, Tree, span};
use super::walk::{Edge, Parent, Stage, Visitor, Walk};
use super::{cycles, describe, runtime};
use crate::source::Line;

/// Further references to one tensor say nothing new, and there may be millions.
const MOST_HITS: u8 = 16;

/// One leak, as Python names its lines.
pub struct Leak {
    pub sample: Vec<Kept>,
    pub made: Vec<Line>,
    pub is_many: bool,
    pub are_casts: bool,
}

impl Leak {
    fn births(&self) -> Vec<u64> {
        self.sample.iter().map(|kept| kept.born).collect()
    }

    /// Whether these tensors of the sample were made over most of the steps that all of it was.
    fn has_all_ages(&self, held: &BTreeSet<usize>) -> bool {
        let births = self.births();
        2 * span(&births, held) > span(&births, &(0..births.len()).collect())
    }

    /// Whether they are only the newest of several rounds, which the loop's own variables hold.
    fn is_only_newest(&self, held: &BTreeSet<usize>) -> bool {
        let newest = self.sample.iter().map(|kept| kept.born).max();
        let is_newest = |kept: &Kept| Some(kept.born) == newest;
        held.iter().all(|&tensor| is_newest(&self.sample[tensor])) && !self.sample.iter().all(is_newest)
    }
}

/// Which leak, and which tensor of its sample.
type Number = (usize, usize);

/// Notes the references to the tensors of some samples.
struct Finder<'h> {
    heap: &'h Heap<'h>,
    by_tensor: FxHashMap<usize, Number>,
    /// With whether the program holds the storage through a tensor that no operator returned.
    by_storage: FxHashMap<usize, (Number, bool)>,
    times_found: FxHashMap<Number, u8>,
    wanted: usize,
    hits: Vec<Vec<Hit<'h>>>,
}

impl<'h> Finder<'h> {
    fn new(heap: &'h Heap<'h>, leaks: &[Leak]) -> Self {
        let numbered = || {
            let samples = leaks.iter().enumerate();
            samples.flat_map(|(index, leak)| {
                leak.sample.iter().enumerate().map(move |(tensor, kept)| (kept, (index, tensor)))
            })
        };
        Self {
            heap,
            by_tensor: numbered().filter_map(|(kept, number)| Some((kept.tensor?, number))).collect(),
            by_storage: numbered()
                .filter_map(|(kept, number)| Some((kept.storage?, (number, kept.tensor.is_none()))))
                .collect(),
            times_found: FxHashMap::default(),
            wanted: numbered().count(),
            hits: vec![Vec::new(); leaks.len()],
        }
    }

    fn number(&self, tensor: Object<'h>) -> Option<Number> {
        self.by_tensor.get(&self.heap.tensor_address(tensor)?).copied().or_else(|| {
            let contents = self.heap.tensor_contents(tensor, false)?;
            // The probe knows a sparse tensor by its parts.
            let (number, is_alias) =
                [contents.storage, contents.indices].iter().find_map(|it| self.by_storage.get(it))?;
            (*is_alias || contents.indices != 0).then_some(*number)
        })
    }
}

impl<'h> Visitor<'h> for Finder<'h> {
    #[inline]
    fn edge(&mut self, edge: Edge<'h>, shape: Shape, _: bool) {
        // libtorch holds the Python object of any tensor that it holds, which says nothing of who keeps the tensor.
        if let Some(number) =
            (shape == Shape::Tensor && edge.from != Parent::NONE).then(|| self.number(edge.to)).flatten()
        {
            let times = self.times_found.entry(number).or_default();
            if *times < MOST_HITS {
                *times += 1;
                self.hits[number.0].push((edge, number.1));
            }
        }
    }

    fn is_done(&self) -> bool {
        self.times_found.len() >= self.wanted
    }
}

/// The references to one leak's tensors, by who has them.
#[derive(Default)]
struct Hits<'h> {
    named: Vec<Hit<'h>>,
    native: Vec<Hit<'h>>,
    garbage: Vec<Hit<'h>>,
}

fn tensors(hits: &[Hit]) -> BTreeSet<usize> {
    hits.iter().map(|hit| hit.1).collect()
}

/// A walk that has gone as far as some leaks need.
pub struct Search<'a, 'h> {
    program: &'a Program<'h>,
    leaks: &'a [Leak],
    walk: Walk<'h>,
    hits: Vec<Hits<'h>>,
}

impl<'a, 'h> Search<'a, 'h> {
    pub fn run(program: &'a Program<'h>, leaks: &'a [Leak]) -> Self {
        let (mut walk, mut finder) = (Walk::of(program), Finder::new(program.heap, leaks));
        let mut hits: Vec<Hits> = leaks.iter().map(|_| Hits::default()).collect();
        for stage in Stage::ALL {
            walk.run(stage, program, &mut finder);
            for (hits, found) in hits.iter_mut().zip(&mut finder.hits) {
                match stage {
                    Stage::Native => hits.native.append(found),
                    Stage::Garbage => hits.garbage.append(found),
                    _ => hits.named.append(found),
                }
            }
            let is_settled = |(leak, hits): (&Leak, &Hits)| {
                leak.sample.is_empty() || 2 * tensors(&hits.named).len() > leak.sample.len()
            };
            if finder.is_done() || (stage >= Stage::LibraryCalls && leaks.iter().zip(&hits).all(is_settled)) {
                break;
            }
        }
        Self { program, leaks, walk, hits }
    }

    /// The way to the holder that a variable leads to.
    pub fn route(&self, index: usize) -> Option<Route<'h>> {
        let (leak, Hits { named, garbage, .. }) = (&self.leaks[index], &self.hits[index]);
        let births = leak.births();
        let dead = tensors(garbage).difference(&tensors(named)).count();
        // The loop's own variables hold the newest of the tensors, but only the holder has many, and of all ages.
        let is_holder = |tree: &Tree<'h>| {
            let held = tree.behind(&tree.roots);
            3 * held.len() >= births.len() - dead
                && (dead <= held.len() || (held.len() >= FEWEST && leak.has_all_ages(&held)))
                && !(leak.is_many && leak.is_only_newest(&held))
        };
        let is_users = |hit: &&Hit<'h>| {
            let variable = edges_to(&self.walk, hit.0)[0].from.variable();
            variable.is_some_and(|variable| self.program.scopes[self.walk.variables[variable].0].is_users)
        };
        // The user's variables come before those of libraries.
        let own = Some(Tree::new(&self.walk, named.iter().filter(is_users))).filter(is_holder);
        let tree = own.or_else(|| Some(Tree::new(&self.walk, named)).filter(is_holder))?;
        tree.route(self.program, &self.walk, &births, leak.is_many)
    }

    /// The holder among the objects that native code holds, such as the callbacks of `atexit`.
    fn native_holder(&self, index: usize) -> Option<Holder> {
        let (Self { program, walk, .. }, leak) = (self, &self.leaks[index]);
        let heap = program.heap;
        // A custom Function's context belongs to its node, so what it keeps is kept by the graph.
        let is_outside_graph =
            |hit: &&Hit<'h>| edges_to(walk, hit.0)[0].to.native_base("torch._C._FunctionBase").is_none();
        let tree = Tree::new(walk, self.hits[index].native.iter().filter(is_outside_graph));
        let holds_many = |roots: &[Edge<'h>]| 3 * tree.behind(roots).len() >= leak.sample.len();
        let route = tree.route(program, walk, &leak.births(), leak.is_many)?;
        let [root, entry, part] = [0, 1, 2].map(|at| route.steps().nth(at).map(|step| step.object));
        if let Some(cycle) =
            cycles::holder(program, &route).filter(|_| tree.roots.len() >= FEWEST && holds_many(&tree.roots))
        {
            return Some(cycle);
        }

        // From Python 3.14 on, atexit has a list of callbacks with their arguments. Before, it holds each of them itself.
        let is_list = entry
            .is_some_and(|it| heap.length(it) == 3 && it.element(1).is_some_and(|it| heap.shape(it) == Shape::Tuple));
        let callback = if is_list { part } else { root }?;
        let is_alike = |edge: &Edge<'h>| is_list || edge.to.class() == callback.class();
        let alike: Vec<_> = tree.roots.iter().copied().filter(is_alike).collect();
        let function = heap.function(callback.method().map_or(callback, |(function, _)| function));
        let registration =
            runtime::exit_registration(&program.source, &function.map(|it| it.code.name()).unwrap_or_default());
        let is_callback =
            cycles::is_callable(heap, callback) || (registration.is_some() && heap.shape(callback) == Shape::Tuple);
        let are_many = if is_list { root == Some(route.holder().object) } else { alike.len() > 1 };
        if is_callback && are_many && holds_many(&alike) {
            let tensor = route.steps().last()?.object;
            return Some(runtime::callbacks(
                registration,
                derives_from(heap, tensor, "torch.nn.parameter", "Parameter"),
            ));
        }
        // A graph that owns itself through a hook has one such object for each of its tensors.
        let is_one_holder =
            tree.roots.iter().any(|&root| holds_many(&[root]) && (!leak.is_many || tree.count(root) >= FEWEST));
        is_one_holder.then(|| describe::holder(program, &route, &leak.made, leak.is_many))
    }

    /// The holder at the end of a route. One with a limit gives way to another that keeps the same line's tensors too.
    fn named_holder(&self, index: usize, route: &Route<'h>) -> Holder {
        let (Self { program, walk, .. }, leak) = (self, &self.leaks[index]);
        let holder = describe::holder(program, route, &leak.made, leak.is_many);
        let unbounded = || {
            let is_elsewhere =
                |hit: &&Hit<'h>| edges_to(walk, hit.0).iter().all(|edge| edge.to != route.holder().object);
            let tree = Tree::new(walk, self.hits[index].named.iter().filter(is_elsewhere));
            let (held, births) = (tree.behind(&tree.roots), leak.births());
            let other = tree
                .route(program, walk, &births, true)
                .filter(|_| leak.has_all_ages(&held) && 8 * held.len() >= births.len())?;
            Some(describe::holder(program, &other, &leak.made, true))
                .filter(|it| !it.is_bounded() && it.length.is_some())
        };
        holder.is_bounded().then(unbounded).flatten().unwrap_or(holder)
    }

    fn ownership(&self, index: usize) -> Ownership {
        let (program, leak) = (self.program, &self.leaks[index]);
        if leak.sample.is_empty() {
            return Ownership::Unknown;
        }
        let is_garbage = || 3 * tensors(&self.hits[index].garbage).len() >= leak.sample.len();
        let holder = (self.route(index).map(|route| self.named_holder(index, &route)))
            .or_else(|| self.native_holder(index))
            .or_else(|| leak.are_casts.then(|| runtime::autocast(&program.source))?)
            .or_else(|| is_garbage().then(|| runtime::garbage(&program.source, program.heap.collects())));
        holder.map_or(Ownership::Nobody, |holder| Ownership::Held(Box::new(holder)))
    }

    pub fn holders(&self) -> Vec<Ownership> {
        (0..self.leaks.len()).map(|index| self.ownership(index)).collect()
    }
}
