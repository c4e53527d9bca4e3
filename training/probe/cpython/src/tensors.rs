//! Finds libtorch's tensor behind a Python object. torch's own getters would ask a subclass or a mode first.

use std::ptr::{NonNull, null_mut};

use leaktop_probe::{LiveTensor, TensorContents};
use pyo3::prelude::*;

use crate::heap::Heap;
use crate::layout::{Address, offset};
use crate::object::Object;
use crate::shape::{Shape, TENSOR};

/// A tensor object ends with its `TensorImpl` and two tables of hooks. Before torch 2.10 a flag comes ahead of them.
const TENSOR_OBJECT_BYTES: [usize; 2] = [40, 48];
const HOOK_TABLES: [&str; 2] = ["_backward_hooks", "_post_accumulate_grad_hooks"];

/// Those three words, if the object is a tensor.
fn fields(object: Object<'_>) -> Option<[Address; 3]> {
    // SAFETY: a class has its size there, and its instances are at least that large.
    unsafe {
        let bytes = object.native_base(TENSOR)?.field::<usize>(offset::TYPE_BASIC_SIZE);
        TENSOR_OBJECT_BYTES.contains(&bytes).then(|| object.field(bytes - size_of::<[Address; 3]>()))
    }
}

/// The tensor that an object keeps alive, if it is one.
pub fn live_tensor<'a>(object: &'a Bound<'_, PyAny>) -> Option<LiveTensor<'a>> {
    // SAFETY: the caller holds the object and the GIL, and the object has a strong reference to its `TensorImpl`.
    unsafe { Some(LiveTensor::new(NonNull::new(fields(Object::at(object.as_ptr().cast())?)?[0])?)) }
}

impl<'h> Heap<'h> {
    fn tensor_fields(&self, object: Object<'h>) -> Option<[Address; 3]> {
        (self.shape(object) == Shape::Tensor).then(|| fields(object))?
    }

    /// The address of a tensor's `TensorImpl`, by which the probe knows it.
    pub fn tensor_address(&self, object: Object<'h>) -> Option<usize> {
        Some(NonNull::new(self.tensor_fields(object)?[0])?.addr().get())
    }

    /// What a tensor has. The name of its node's operator is read only on request, since that takes longer.
    pub fn tensor_contents(&self, object: Object<'h>, with_operator: bool) -> Option<TensorContents> {
        // SAFETY: the object keeps its tensor's memory alive, and cannot die while this thread holds the GIL.
        unsafe { leaktop_probe::tensor_contents(NonNull::new(self.tensor_fields(object)?[0])?, with_operator) }
    }

    /// A tensor's tables of hooks, by the names of their attributes.
    pub fn hooks_of(&self, object: Object<'h>) -> [(&'static str, Option<Object<'h>>); 2] {
        let [_, first, second] = self.tensor_fields(object).unwrap_or([null_mut(); 3]);
        // SAFETY: each is null, or a dictionary that the tensor object owns.
        unsafe { [(HOOK_TABLES[0], Object::at(first)), (HOOK_TABLES[1], Object::at(second))] }
    }
}
