//! What can be done with a tensor that the caller keeps alive.

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::ptr::NonNull;

use super::table::{Shown, TABLE, table};

/// A `TensorImpl` that stays alive for `'a`.
#[derive(Clone, Copy)]
pub struct LiveTensor<'a> {
    address: usize,
    owner: PhantomData<&'a ()>,
}

impl LiveTensor<'_> {
    /// # Safety
    /// `tensor` is a `TensorImpl` that has a strong reference for as long as the result lives.
    pub unsafe fn new(tensor: NonNull<c_void>) -> Self {
        Self { address: tensor.as_ptr() as usize, owner: PhantomData }
    }

    /// The id that the probe knows it by.
    pub fn address(self) -> usize {
        self.address
    }

    /// Runs `swap`, for which libtorch wants a tensor without weak references. In a forked child, those of the parent's
    /// monitor are hidden meanwhile. Elsewhere it is for the watch to forget the tensor first.
    pub fn without_inherited_references<T>(self, swap: impl FnOnce() -> T) -> T {
        struct Hidden<'a>(LiveTensor<'a>, u32);
        impl Drop for Hidden<'_> {
            fn drop(&mut self) {
                // SAFETY: the tensor is alive, and this many references were taken off its count.
                unsafe { (table().restore_references)(self.0.address, self.1) }
            }
        }
        // SAFETY: the tensor is alive, and nothing in a child ever releases the references of its parent's monitor.
        let _hidden = TABLE.get().map(|table| Hidden(self, unsafe { (table.hide_inherited_references)(self.address) }));
        swap()
    }
}

/// The value of the tensor, if it is one number. On a device it is that of an earlier call, and the next is copied only
/// if `may_copy`.
pub fn read_loss(tensor: LiveTensor, may_copy: bool) -> Option<f64> {
    let mut value = 0.0;
    // SAFETY: the tensor is alive.
    unsafe { (table().read_loss)(tensor.address, may_copy, &mut value) }.then_some(value)
}

/// Has the callbacks see tensors that no operator has returned. Each comes with whether it is new.
pub fn show<'a>(name: &'static CStr, tensors: impl Iterator<Item = (LiveTensor<'a>, bool)>) {
    let shown = Vec::from_iter(tensors.map(|(tensor, is_new)| Shown { tensor: tensor.address, is_new }));
    // SAFETY: the tensors are alive, and the list is valid for its length.
    unsafe { (table().show)(name.as_ptr(), shown.as_ptr(), shown.len()) }
}
