//! The callbacks that the shim makes, turned into safe calls of the observer.

use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::table::{Hooks, Kind, Ref, Sighting, Verdict};
use super::weak::{Id, Weak, WeakNode, WeakStorage, WeakTensor};
use crate::observer;

pub static HOOKS: Hooks = Hooks { begin, inputs, outputs, end, begin_node, end_node };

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
    pub inner: bool,
    pub maybe_older: bool,
    pub carries_grad: bool,
}

/// No panic may unwind into libtorch. One that happens switches the observer off.
fn contain<T>(hook: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(hook)).map_err(|_| observer::give_up()).ok()
}

/// # Safety
/// `sightings` is valid for `count` items, whose references pass to the iterator.
unsafe fn own_all(sightings: *const Sighting, count: usize) -> impl Iterator<Item = Seen> {
    (0..count).map(move |index| {
        // SAFETY: as the caller promises; each item is visited once, and has the kind that it states.
        unsafe {
            let Sighting { reference, kind, inner, maybe_older, carries_grad } = sightings.add(index).read();
            let object = match kind {
                Kind::Tensor => Object::Tensor(Weak::own(reference)),
                Kind::Storage => Object::Storage(Weak::own(reference)),
                Kind::Node => Object::Node(Weak::own(reference)),
            };
            Seen { object, inner, maybe_older, carries_grad }
        }
    })
}

unsafe extern "C" fn begin(name: *const c_char, stack_depth: usize, grad_mode: bool) -> Verdict {
    // SAFETY: the shim passes the operator's name, which outlives the call.
    let name = unsafe { CStr::from_ptr(name) };
    contain(|| observer::begin(name, stack_depth, grad_mode)).unwrap_or(Verdict::Ignore)
}

unsafe extern "C" fn inputs(sightings: *const Sighting, count: usize, any_requires_grad: bool) {
    // SAFETY: the shim hands over its sightings for the length of the call.
    contain(|| observer::inputs(unsafe { own_all(sightings, count) }, any_requires_grad));
}

unsafe extern "C" fn outputs(sightings: *const Sighting, count: usize, outermost: bool) {
    // SAFETY: the shim hands over its sightings for the length of the call.
    contain(|| observer::outputs(unsafe { own_all(sightings, count) }, outermost));
}

extern "C" fn end(failed: bool) {
    contain(|| observer::end(failed));
}

unsafe extern "C" fn begin_node(node: Ref, leaf: usize) {
    // SAFETY: the shim hands over a new node reference, which is null if the engine has no current node.
    let node = (node.object != 0).then(|| unsafe { Weak::own(node) });
    contain(|| observer::begin_node(node, (leaf != 0).then_some(leaf)));
}

extern "C" fn end_node() {
    contain(observer::end_node);
}
