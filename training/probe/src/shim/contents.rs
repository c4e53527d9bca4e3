//! What a tensor has, for the search of a Python program's objects.

use std::ffi::c_void;
use std::ptr::NonNull;

use super::table::TABLE;

/// Addresses are zero where the tensor has no such thing.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct TensorContents {
    /// The address of its storage, or for a sparse tensor of that of its values.
    pub storage: usize,
    /// That of a sparse tensor's indices.
    pub indices: usize,
    /// The address of its gradient, which another thread may have freed already.
    pub grad: usize,
    /// The bytes of its elements.
    pub element_bytes: u64,
    /// Equal for tensors whose nodes have the same name.
    pub operator_hash: u64,
    /// Whether it is a leaf that requires grad.
    pub requires_grad: bool,
    /// Whether it has a node.
    pub has_history: bool,
    /// Whether it has no dimensions.
    pub is_scalar: bool,
    /// Whether it is a Python subclass, such as DTensor, that keeps its data in attributes.
    pub is_wrapper: bool,
    /// Whether it is sparse, and may have the same index many times.
    pub is_uncoalesced: bool,
}

/// Gives `None` before the shim has been loaded.
///
/// # Safety
/// `tensor` is a `TensorImpl` whose memory the caller keeps alive.
pub unsafe fn tensor_contents(tensor: NonNull<c_void>, with_operator: bool) -> Option<TensorContents> {
    let mut contents = TensorContents::default();
    // SAFETY: as the caller promises.
    unsafe { (TABLE.get()?.tensor_contents)(tensor, with_operator, &mut contents) }.then_some(contents)
}
