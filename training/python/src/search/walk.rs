//! The one walk of the program's objects.
//!
//! It goes breadth first, in stages, so that the first path to an object is a short one from a variable that the user
//! knows. It takes 12 bytes for each object that can hold another, and nothing for a number or a string.

use leaktop_cpython::{Heap, Object, Shape};
use rustc_hash::FxHashMap;

use super::address_set::AddressSet;
use super::program::{Program, module_of};

/// Where a stage starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// The user's globals, and the locals of the outermost calls.
    Variables,
    /// The locals of inner calls, which are mostly other names for what lives longer.
    InnerCalls,
    /// The functions, classes and tracebacks that those lead to.
    Code,
    LibraryCalls,
    /// The `.grad` of each tensor so far, which the collector does not see.
    Gradients,
    /// The globals of libraries.
    Modules,
    /// Objects with more references than other objects account for: those that native code or a running expression holds.
    Native,
    /// What is left, which the next full collection will free.
    Garbage,
}

impl Stage {
    pub const ALL: [Self; 8] = [
        Self::Variables,
        Self::InnerCalls,
        Self::Code,
        Self::LibraryCalls,
        Self::Gradients,
        Self::Modules,
        Self::Native,
        Self::Garbage,
    ];
}

/// The number of an object that the walk has reached, or with the highest bit set, of a variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Parent(u32);

impl Parent {
    const VARIABLE: u32 = 1 << 31;
    /// No variable leads to the object.
    pub const NONE: Self = Self(u32::MAX);

    pub fn of_variable(number: usize) -> Self {
        Self(Self::VARIABLE + number as u32)
    }

    pub fn object(self) -> Option<usize> {
        (self.0 < Self::VARIABLE).then_some(self.0 as usize)
    }

    pub fn variable(self) -> Option<usize> {
        (self.0 >= Self::VARIABLE && self != Self::NONE).then(|| (self.0 - Self::VARIABLE) as usize)
    }
}

/// One reference.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Edge<'h> {
    pub from: Parent,
    pub to: Object<'h>,
}

pub trait Visitor<'h> {
    /// Is told of every reference. With `is_first`, the object gets the next number, and its own references will follow.
    fn edge(&mut self, edge: Edge<'h>, shape: Shape, is_first: bool);
    /// The references of this object follow.
    fn enter(&mut self, _number: usize, _object: Object<'h>) {}
    fn is_done(&self) -> bool {
        false
    }
}

pub struct Walk<'h> {
    heap: &'h Heap<'h>,
    stage: Stage,
    seen: AddressSet,
    /// The objects in the order in which they were reached, each with the first parent that led to it.
    objects: Vec<Object<'h>>,
    parents: Vec<Parent>,
    /// The first object whose references have not been followed.
    next: usize,
    /// The edges that wait for [`Stage::Code`].
    deferred: Vec<Edge<'h>>,
    deferred_set: AddressSet,
    /// The tracked objects that had not been reached when that was last asked.
    unreached: Option<Vec<Object<'h>>>,
    /// The scope, the name and the value of each variable that the walk has started from.
    pub variables: Vec<(usize, Object<'h>, Object<'h>)>,
}

impl<'h> Walk<'h> {
    /// A walk that enters none of `closed`. A module's globals must be among them, or any function would lead everywhere.
    pub fn new(heap: &'h Heap<'h>, closed: impl IntoIterator<Item = Object<'h>>) -> Self {
        let (mut seen, objects, parents, deferred, deferred_set, variables): (AddressSet, _, _, _, _, _) =
            Default::default();
        closed.into_iter().for_each(|object| _ = seen.insert(object.address()));
        Self {
            heap,
            stage: Stage::Variables,
            seen,
            objects,
            parents,
            next: 0,
            deferred,
            deferred_set,
            unreached: None,
            variables,
        }
    }

    pub fn of(program: &Program<'h>) -> Self {
        Self::new(program.heap, program.scopes.iter().filter_map(|scope| scope.globals))
    }

    /// The edge by which an object was first reached.
    pub fn first_edge(&self, number: usize) -> Edge<'h> {
        Edge { from: self.parents[number], to: self.objects[number] }
    }

    /// Follows one stage to its end, unless the visitor is done sooner. The stages must come in their order.
    pub fn run(&mut self, stage: Stage, program: &Program<'h>, visitor: &mut impl Visitor<'h>) {
        self.stage = stage;
        match stage {
            Stage::Code => std::mem::take(&mut self.deferred).into_iter().for_each(|edge| self.reach(edge, visitor)),
            Stage::Gradients => return self.follow_gradients(visitor),
            Stage::Native | Stage::Garbage => {
                let objects = if stage == Stage::Native { self.held_natively() } else { self.unreached() };
                return self.follow(objects, visitor);
            }
            _ => self.start_from_variables(program, visitor),
        }
        self.drain(visitor);
    }

    fn start_from_variables(&mut self, program: &Program<'h>, visitor: &mut impl Visitor<'h>) {
        for (index, scope) in program.scopes.iter().enumerate() {
            let stage = match (&scope.call, scope.is_users) {
                (Some((_, _, callers)), true) if callers.len() > 1 => Stage::InnerCalls,
                (_, true) => Stage::Variables,
                (Some(_), false) => Stage::LibraryCalls,
                (None, false) => Stage::Modules,
            };
            for (name, value) in (stage == self.stage).then(|| program.variables(scope)).into_iter().flatten() {
                self.variables.push((index, name, value));
                self.reach(Edge { from: Parent::of_variable(self.variables.len() - 1), to: value }, visitor);
            }
        }
    }

    /// Follows objects that no variable names.
    pub fn follow(&mut self, objects: impl IntoIterator<Item = Object<'h>>, visitor: &mut impl Visitor<'h>) {
        objects.into_iter().for_each(|to| self.reach(Edge { from: Parent::NONE, to }, visitor));
        self.drain(visitor);
    }

    /// A gradient is known only by its address, since another thread may be freeing it. So it is followed only if a
    /// Python object has that address, as one does for any gradient that an optimizer has read.
    pub fn follow_gradients(&mut self, visitor: &mut impl Visitor<'h>) {
        let heap = self.heap;
        let gradient = |(number, &object): (usize, &Object<'h>)| {
            Some((heap.tensor_contents(object, false).filter(|it| it.grad != 0)?.grad, Parent(number as u32)))
        };
        let owners: FxHashMap<_, _> = self.objects.iter().enumerate().filter_map(gradient).collect();
        let mut edges = Vec::new();
        if !owners.is_empty() {
            let edge = |to| Some(Edge { from: *owners.get(&heap.tensor_address(to)?)?, to });
            edges.extend(self.unreached().into_iter().filter_map(edge));
        }
        edges.sort_by_key(|edge| edge.from);
        edges.into_iter().for_each(|edge| self.reach(edge, visitor));
        self.drain(visitor);
    }

    /// Following the collector's lists takes a good part of a collection's time, so it is done only once.
    fn unreached(&mut self) -> Vec<Object<'h>> {
        let (heap, seen) = (self.heap, &mut self.seen);
        let unreached = self.unreached.get_or_insert_with(|| {
            let mut unreached = Vec::new();
            heap.each_tracked(|object| unreached.extend(Some(object).filter(|it| !seen.contains(it.address()))));
            unreached
        });
        unreached.retain(|object| !seen.contains(object.address()));
        unreached.clone()
    }

    /// Subtracts the references that unreached objects have to each other, as the collector does.
    fn held_natively(&mut self) -> Vec<Object<'h>> {
        let (mut unreached, heap, seen) = (self.unreached(), self.heap, &mut self.seen);
        // Most objects have one reference, and then one bit says whether it has been met.
        let (mut met_once, mut met_again) = (AddressSet::default(), FxHashMap::<Object<'h>, isize>::default());
        for object in &unreached {
            object.each_counted_referent(|referent| {
                let address = referent.address();
                if heap.shape(referent) != Shape::Leaf && !seen.contains(address) && !met_once.insert(address) {
                    *met_again.entry(referent).or_default() += 1;
                }
            });
        }
        unreached.retain(|object| {
            let others = object.references() - isize::from(met_once.contains(object.address()));
            others > 0 && others > met_again.get(object).copied().unwrap_or(0)
        });
        unreached
    }

    fn drain(&mut self, visitor: &mut impl Visitor<'h>) {
        while let Some(&object) = self.objects.get(self.next).filter(|_| !visitor.is_done()) {
            let from = Parent(self.next as u32);
            visitor.enter(self.next, object);
            self.next += 1;
            self.heap.each_referent(object, |to| self.reach(Edge { from, to }, visitor));
        }
    }

    #[inline]
    fn reach(&mut self, edge: Edge<'h>, visitor: &mut impl Visitor<'h>) {
        let shape = self.heap.shape(edge.to);
        let is_first = shape != Shape::Leaf
            && self.objects.len() < Parent::VARIABLE as usize
            && !self.must_wait(edge, shape)
            && self.seen.insert(edge.to.address());
        if is_first {
            self.objects.push(edge.to);
            self.parents.push(edge.from);
        }
        visitor.edge(edge, shape, is_first);
    }

    /// Whether an object is left to a later stage, where it has a better name.
    #[inline]
    fn must_wait(&mut self, edge: Edge<'h>, shape: Shape) -> bool {
        let is_code = matches!(shape, Shape::Class | Shape::Function | Shape::Frame | Shape::Module);
        if !is_code || self.stage >= Stage::Modules || self.seen.contains(edge.to.address()) {
            return false;
        }
        let is_too_soon = self.stage < Stage::Code && edge.from.object().is_some();
        if is_too_soon && self.deferred_set.insert(edge.to.address()) {
            self.deferred.push(edge);
        }
        let is_torchs =
            || shape == Shape::Class && module_of(self.heap, edge.to).is_some_and(|it| it.starts_with("torch."));
        is_too_soon || shape == Shape::Module || is_torchs()
    }
}
