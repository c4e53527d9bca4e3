//! The callbacks that the shim makes, turned into safe calls.

use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::table::{self, Hooks, Kind, Ref, Shape, Sighting, StorageSize, Treatment};
use super::weak::{Id, Leaf, Weak, WeakNode, WeakStorage, WeakTensor};

/// What happens on a thread, in order: an outermost operator from `begin` to `end`, or a node of backward.
pub trait Callbacks {
    fn begin(operator: &Operator) -> Treatment;
    /// The first `of_first_input` sightings belong to the operator's first argument.
    fn inputs(inputs: &mut impl Iterator<Item = Seen>, of_first_input: usize, any_requires_grad: bool);
    fn outputs(outputs: &mut impl Iterator<Item = Seen>, outermost: bool);
    fn end(failed: bool);
    fn begin_node(node: Option<WeakNode>);
    fn begin_accumulator(leaf: Leaf);
    /// `gradient` is the storage of an accumulator's gradient, or 0.
    fn end_node(gradient: Id);
    /// The rest of this step must be traced.
    fn resume();
    /// An optimizer's step has returned or raised.
    fn end_optimizer();
    /// One of the others has panicked.
    fn give_up();
}

pub const fn hooks<C: Callbacks>() -> Hooks {
    Hooks {
        begin: begin::<C>,
        inputs: inputs::<C>,
        outputs: outputs::<C>,
        end: end::<C>,
        begin_node: begin_node::<C>,
        begin_accumulator: begin_accumulator::<C>,
        end_node: end_node::<C>,
        resume: resume::<C>,
        end_optimizer: end_optimizer::<C>,
    }
}

/// An outermost operator that is about to run.
pub struct Operator<'a> {
    pub name: &'a CStr,
    /// An address on the native stack.
    pub stack_depth: usize,
    pub grad_mode: bool,
    /// It runs in the forward of a custom Function, where grad mode is off although gradients will flow.
    pub in_custom_function: bool,
}

/// Something of libtorch's that is counted.
pub enum Object {
    Tensor(WeakTensor),
    Storage(WeakStorage),
    Node(WeakNode),
}

impl Object {
    pub fn id(&self) -> Id {
        match self {
            Self::Tensor(tensor) => tensor.id(),
            Self::Storage(storage) => storage.id(),
            Self::Node(node) => node.id(),
        }
    }

    pub fn is_alive(&self) -> bool {
        match self {
            Self::Tensor(tensor) => tensor.is_alive(),
            Self::Storage(storage) => storage.is_alive(),
            Self::Node(node) => node.is_alive(),
        }
    }
}

/// An object that an operator touched. `shim/table.h` explains the flags.
pub struct Seen {
    pub object: Object,
    pub size: StorageSize,
    pub shape: Shape,
    pub inner: bool,
    pub maybe_older: bool,
    pub carries_grad: bool,
    pub is_written: bool,
}

/// No panic may unwind into libtorch. One that happens switches the observer off.
fn contain<C: Callbacks, T>(hook: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(hook)).map_err(|_| C::give_up()).ok()
}

/// # Safety
/// `sightings` is valid for `count` items, whose references pass to the iterator.
unsafe fn own_all(sightings: *const Sighting, count: usize) -> impl Iterator<Item = Seen> {
    (0..count).map(move |index| {
        // SAFETY: as the caller promises; each item is visited once, and has the kind that it states.
        unsafe {
            let Sighting { reference, size, shape, kind, inner, maybe_older, carries_grad, is_written } =
                sightings.add(index).read();
            let object = match kind {
                Kind::Tensor => Object::Tensor(Weak::own(reference)),
                Kind::Storage => Object::Storage(Weak::own(reference)),
                Kind::Node => Object::Node(Weak::own(reference)),
            };
            Seen { object, size, shape, inner, maybe_older, carries_grad, is_written }
        }
    })
}

unsafe extern "C" fn begin<C: Callbacks>(
    name: *const c_char,
    stack_depth: usize,
    grad_mode: bool,
    in_custom_function: bool,
) -> Treatment {
    // SAFETY: the shim passes the operator's name, which outlives the call.
    let operator = Operator { name: unsafe { CStr::from_ptr(name) }, stack_depth, grad_mode, in_custom_function };
    contain::<C, _>(|| C::begin(&operator)).unwrap_or(Treatment::Ignore)
}

unsafe extern "C" fn inputs<C: Callbacks>(
    sightings: *const Sighting,
    count: usize,
    of_first_input: usize,
    any_requires_grad: bool,
) {
    // SAFETY: the shim hands over its sightings for the length of the call.
    let mut inputs = unsafe { own_all(sightings, count) };
    contain::<C, _>(|| C::inputs(&mut inputs, of_first_input, any_requires_grad));
    inputs.for_each(drop);
}

unsafe extern "C" fn outputs<C: Callbacks>(sightings: *const Sighting, count: usize, outermost: bool) {
    // SAFETY: the shim hands over its sightings for the length of the call.
    let mut outputs = unsafe { own_all(sightings, count) };
    contain::<C, _>(|| C::outputs(&mut outputs, outermost));
    outputs.for_each(drop);
}

extern "C" fn end<C: Callbacks>(failed: bool) {
    contain::<C, _>(|| C::end(failed));
}

unsafe extern "C" fn begin_node<C: Callbacks>(node: Ref) {
    // SAFETY: the shim hands over a new node reference, which is null if the engine has no current node.
    let node = (node.object != 0).then(|| unsafe { Weak::own(node) });
    contain::<C, _>(|| C::begin_node(node));
}

unsafe extern "C" fn begin_accumulator<C: Callbacks>(leaf: &table::Leaf) {
    // SAFETY: the shim hands over the leaf's reference.
    let leaf = unsafe { Leaf::own(*leaf) };
    contain::<C, _>(|| C::begin_accumulator(leaf));
}

extern "C" fn end_node<C: Callbacks>(gradient: Id) {
    contain::<C, _>(|| C::end_node(gradient));
}

extern "C" fn resume<C: Callbacks>() {
    contain::<C, _>(C::resume);
}

extern "C" fn end_optimizer<C: Callbacks>() {
    contain::<C, _>(C::end_optimizer);
}
