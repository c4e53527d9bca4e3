//! Random programs, run on libtorch and on a model of its ownership rules that is made of plain `Rc`s.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use leaktop_protocol::event::Tracing;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tch::Tensor;

use crate::rig::{FLOATS, Rig, alone};

const ELEMENTS: i64 = 6;

struct Storage;

struct Node {
    _next: Vec<Rc<Node>>,
    _saved: Vec<Rc<Model>>,
}

struct Model {
    storage: Rc<Storage>,
    is_parameter: bool,
    grad_fn: RefCell<Option<Rc<Node>>>,
    accumulator: RefCell<Weak<Node>>,
    base: Option<Rc<Model>>,
}

impl Model {
    fn requires_grad(&self) -> bool {
        self.is_parameter || self.grad_fn.borrow().is_some()
    }
}

#[derive(Default)]
struct World {
    tensors: Vec<Weak<Model>>,
    storages: Vec<Weak<Storage>>,
    nodes: Vec<Weak<Node>>,
}

impl World {
    fn storage(&mut self) -> Rc<Storage> {
        let storage = Rc::new(Storage);
        self.storages.push(Rc::downgrade(&storage));
        storage
    }

    fn node(&mut self, next: Vec<Rc<Node>>, saved: Vec<Rc<Model>>) -> Rc<Node> {
        let node = Rc::new(Node { _next: next, _saved: saved });
        self.nodes.push(Rc::downgrade(&node));
        node
    }

    /// Where a gradient for `tensor` goes. A parameter has an accumulator only while a graph points to it.
    fn edge(&mut self, tensor: &Rc<Model>) -> Option<Rc<Node>> {
        if !tensor.is_parameter {
            return tensor.grad_fn.borrow().clone();
        }
        let known = tensor.accumulator.borrow().upgrade();
        let accumulator = known.unwrap_or_else(|| self.node(Vec::new(), vec![Rc::clone(tensor)]));
        tensor.accumulator.replace(Rc::downgrade(&accumulator));
        Some(accumulator)
    }

    fn history(&mut self, inputs: &[&Rc<Model>], saved: Vec<Rc<Model>>) -> Option<Rc<Node>> {
        let next: Vec<_> = inputs.iter().filter_map(|input| self.edge(input)).collect();
        (!next.is_empty()).then(|| self.node(next, saved))
    }

    fn tensor(&mut self, storage: Rc<Storage>, grad_fn: Option<Rc<Node>>, base: Option<Rc<Model>>) -> Rc<Model> {
        let grad_fn = RefCell::new(grad_fn);
        self.keep(Model { storage, is_parameter: false, grad_fn, accumulator: RefCell::default(), base })
    }

    fn keep(&mut self, model: Model) -> Rc<Model> {
        let model = Rc::new(model);
        self.tensors.push(Rc::downgrade(&model));
        model
    }

    fn counts(&self) -> (u64, u64, u64) {
        fn alive<T>(all: &[Weak<T>]) -> u64 {
            all.iter().filter(|weak| weak.strong_count() > 0).count() as u64
        }
        (alive(&self.tensors), alive(&self.storages) * ELEMENTS as u64 * 4, alive(&self.nodes))
    }
}

#[derive(Clone, Copy, Debug)]
enum Operation {
    Constant,
    Parameter,
    Add,
    Multiply,
    View,
    Detach,
    AddInPlace,
    Drop,
    DropElsewhere,
    Step,
    /// Steps that leave nothing, until tracing has stopped.
    Calm,
}

type Variable = (Tensor, Rc<Model>);

fn fresh(world: &mut World, is_parameter: bool) -> Variable {
    let (storage, grad_fn, accumulator) = (world.storage(), RefCell::default(), RefCell::default());
    let model = world.keep(Model { storage, is_parameter, grad_fn, accumulator, base: None });
    (Tensor::ones([ELEMENTS], FLOATS).set_requires_grad(is_parameter), model)
}

fn compute(world: &mut World, operation: Operation, (x, a): &Variable, (y, b): &Variable) -> Option<Variable> {
    let (tensor, storage, grad_fn, base) = match operation {
        Operation::Add => (x + y, world.storage(), world.history(&[a, b], Vec::new()), None),
        Operation::Multiply => {
            // Each factor is saved for the other's gradient.
            let saved = [(a, b), (b, a)].into_iter().filter(|(_, other)| other.requires_grad());
            let saved = saved.map(|(factor, _)| Rc::clone(factor)).collect();
            (x * y, world.storage(), world.history(&[a, b], saved), None)
        }
        Operation::View => {
            let base = a.base.clone().unwrap_or_else(|| Rc::clone(a));
            (x.view([ELEMENTS]), Rc::clone(&a.storage), world.history(&[a], Vec::new()), Some(base))
        }
        Operation::Detach => (x.detach(), Rc::clone(&a.storage), None, None),
        // A write with history makes libtorch rebuild the nodes of other views when it next needs them.
        Operation::AddInPlace if !a.is_parameter && Rc::strong_count(&a.storage) == 1 => {
            let _ = x.shallow_clone().g_add_(y);
            let history = world.history(&[a, b], Vec::new());
            a.grad_fn.replace(history);
            return None;
        }
        _ => return None,
    };
    Some((tensor, world.tensor(storage, grad_fn, base)))
}

fn operations() -> impl Strategy<Value = Vec<(Operation, usize, usize)>> {
    use Operation::*;
    let all = vec![
        Constant,
        Parameter,
        Add,
        Multiply,
        Multiply,
        View,
        Detach,
        AddInPlace,
        AddInPlace,
        Drop,
        Drop,
        DropElsewhere,
        Step,
    ];
    let operation = prop_oneof![40 => prop::sample::select(all), 1 => Just(Calm)];
    prop::collection::vec((operation, 0..64_usize, 0..64_usize), 1..120)
}

/// The first steps are longer and higher than any of the program's, so that none of those is traced for being unusual.
fn calm_down(rig: &mut Rig, world: &World) -> Result<(), TestCaseError> {
    for _ in 0..10_000 {
        let is_first = rig.run().steps() < 4;
        (0..if is_first { 100 } else { 0 }).for_each(|_| drop(Tensor::empty([10_000], FLOATS)));
        prop_assert_eq!(rig.counts(), world.counts());
        if rig.run().last.as_ref().is_some_and(|last| last.tracing == Some(Tracing::Off)) {
            return Ok(());
        }
    }
    Err(TestCaseError::fail("tracing has not stopped"))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn counts_follow_the_ownership_rules_whether_or_not_steps_are_traced(program in operations(), starts_calm: bool) {
        let _alone = alone();
        let (mut rig, mut world) = (Rig::start(), World::default());
        let mut variables: Vec<Variable> = Vec::new();
        for (operation, first, second) in starts_calm.then_some((Operation::Calm, 0, 0)).into_iter().chain(program) {
            let count = variables.len();
            match operation {
                Operation::Step => prop_assert_eq!(rig.counts(), world.counts()),
                Operation::Calm => calm_down(&mut rig, &world)?,
                Operation::Constant => variables.push(fresh(&mut world, false)),
                _ if count == 0 || matches!(operation, Operation::Parameter) => variables.push(fresh(&mut world, true)),
                Operation::Drop => drop(variables.swap_remove(first % count)),
                Operation::DropElsewhere => {
                    let (tensor, _) = variables.swap_remove(first % count);
                    prop_assert!(std::thread::spawn(move || drop(tensor)).join().is_ok());
                }
                _ => {
                    let made = compute(&mut world, operation, &variables[first % count], &variables[second % count]);
                    variables.extend(made);
                }
            }
        }
        prop_assert_eq!(rig.counts(), world.counts());
        variables.clear();
        prop_assert_eq!(rig.counts(), world.counts());
    }
}
