//! Weak references to libtorch's objects. They keep no tensor memory alive.

use std::ffi::c_void;

use super::table::{self, Kind, NodeFacts, Ref, StorageSize, TensorFacts, table};
use crate::gate::Held;

/// Tells objects apart. It cannot be reused while a weak reference to its object exists.
pub type Id = usize;

/// Owns one weak reference of kind `KIND`.
pub struct Weak<const KIND: u8>(Ref);

pub const TENSOR: u8 = Kind::Tensor as u8;
pub const STORAGE: u8 = Kind::Storage as u8;
pub const NODE: u8 = Kind::Node as u8;

pub type WeakTensor = Weak<TENSOR>;
pub type WeakStorage = Weak<STORAGE>;
pub type WeakNode = Weak<NODE>;

/// Buffers that the shim fills, reused from one object to the next.
#[derive(Default)]
pub struct Scratch {
    /// A name.
    pub text: String,
    /// Words of a node's memory, some of which are the ids of its saved tensors.
    pub words: Vec<usize>,
}

/// # Safety
/// `sink` is an exclusive pointer to a [`Scratch`], and `text` is valid for `length` bytes.
pub(super) unsafe extern "C" fn take_text(sink: *mut c_void, text: *const u8, length: usize) {
    // SAFETY: as the caller promises.
    let (scratch, text) = unsafe { (&mut *sink.cast::<Scratch>(), std::slice::from_raw_parts(text, length)) };
    scratch.text.clear();
    scratch.text.push_str(&String::from_utf8_lossy(text));
}

/// # Safety
/// `sink` is an exclusive pointer to a [`Scratch`].
unsafe extern "C" fn take_word(sink: *mut c_void, word: usize) {
    // SAFETY: as the caller promises.
    unsafe { &mut *sink.cast::<Scratch>() }.words.push(word);
}

/// # Safety
/// `sink` is an exclusive pointer to a `Vec<WeakNode>`, and `node` is a node reference that nothing else owns.
unsafe extern "C" fn take_node(sink: *mut c_void, node: Ref) {
    // SAFETY: as the caller promises.
    unsafe { &mut *sink.cast::<Vec<WeakNode>>() }.push(Weak(node));
}

impl<const KIND: u8> Weak<KIND> {
    const KIND: Kind = [Kind::Tensor, Kind::Storage, Kind::Node][KIND as usize];

    /// # Safety
    /// `reference` comes from the shim, is of this kind, and nothing else owns it.
    pub(super) unsafe fn own(reference: Ref) -> Self {
        Self(reference)
    }

    pub fn id(&self) -> Id {
        self.0.owner
    }

    /// What the counters know it by.
    pub fn address(&self) -> usize {
        self.0.object
    }

    pub fn is_alive(&self) -> bool {
        // SAFETY: we own a reference of this kind.
        unsafe { (table().is_alive)(Self::KIND, &self.0) }
    }
}

impl<const KIND: u8> Clone for Weak<KIND> {
    fn clone(&self) -> Self {
        // SAFETY: we own a reference of this kind, and the copy is a new one.
        Self(unsafe { (table().copy)(Self::KIND, &self.0) })
    }
}

impl<const KIND: u8> Drop for Weak<KIND> {
    /// The last reference to a dead object runs its destructor, which may need Python's lock.
    fn drop(&mut self) {
        // SAFETY: we own a reference of this kind, and do not use it again.
        unsafe { (table().release)(Self::KIND, &mut self.0) }
    }
}

impl WeakStorage {
    /// Its size, if it is alive, without its backing. It needs no gate, and may miss a resize that is under way.
    pub fn glance(&self) -> Option<StorageSize> {
        let mut size = StorageSize::default();
        // SAFETY: we own a storage reference, which keeps the fields that are read allocated.
        unsafe { (table().glance)(&self.0, &mut size) }.then_some(size)
    }

    /// Its present size, if it is alive.
    pub fn size(&self, held: &Held) -> Option<StorageSize> {
        let mut size = StorageSize::default();
        // SAFETY: we own a storage reference, and no other thread is in an operator that could resize it.
        (held.is_in_force() && unsafe { (table().storage_size)(&self.0, &mut size) }).then_some(size)
    }
}

impl WeakTensor {
    pub fn grad_fn(&self, held: &Held) -> Option<WeakNode> {
        let mut node = Ref::default();
        // SAFETY: we own a tensor reference, and hold the gate. On success the shim gives us a new node reference.
        (held.is_in_force() && unsafe { (table().grad_fn)(&self.0, &mut node) }).then(|| Weak(node))
    }

    /// Leaves the name of its dtype in `scratch`.
    pub fn facts(&self, held: &Held, scratch: &mut Scratch) -> Option<TensorFacts> {
        let (mut facts, sink) = (TensorFacts::default(), std::ptr::from_mut(scratch).cast());
        // SAFETY: we own a tensor reference and hold the gate, and the sink is what `take_text` expects.
        (held.is_in_force() && unsafe { (table().tensor_facts)(&self.0, &mut facts, sink, take_text) }).then_some(facts)
    }

    /// A hash of its values. It waits for the device.
    pub fn digest(&self, held: &Held) -> Option<u64> {
        let mut digest = 0;
        // SAFETY: we own a tensor reference, and hold the gate.
        (held.is_in_force() && unsafe { (table().digest)(&self.0, &mut digest) }).then_some(digest)
    }

    /// Detaches it in place. Gives whether it had a history.
    pub fn cut(&self, held: &Held, bin: &mut Bin) -> bool {
        // SAFETY: we own a tensor reference and hold the gate, and the bin is null or one that the shim made.
        held.is_in_force() && unsafe { (table().cut)(&self.0, &mut bin.0) }
    }
}

impl WeakNode {
    /// Appends the nodes that it points to. Its edges do not change once an operator has returned it.
    pub fn next_nodes(&self, next: &mut Vec<WeakNode>) {
        // SAFETY: we own a node reference, and the sink is what `take_node` expects.
        unsafe { (table().next_nodes)(&self.0, std::ptr::from_mut(next).cast(), take_node) }
    }

    /// Its tensor, if it is an accumulator.
    pub fn leaf(&self, held: &Held) -> Option<Leaf> {
        let mut leaf = table::Leaf::default();
        // SAFETY: we own a node reference, and hold the gate. On success the shim gives us a new tensor reference.
        unsafe { (held.is_in_force() && (table().leaf)(&self.0, &mut leaf)).then(|| Leaf::own(leaf)) }
    }

    /// Leaves its name, and the candidates for its saved tensors, in `scratch`.
    pub fn facts(&self, held: &Held, scratch: &mut Scratch) -> Option<NodeFacts> {
        let mut facts = NodeFacts::default();
        scratch.words.clear();
        let sink = std::ptr::from_mut(scratch).cast();
        // SAFETY: we own a node reference and hold the gate, and the sink is what both callbacks expect.
        (held.is_in_force() && unsafe { (table().node_facts)(&self.0, &mut facts, sink, take_text, take_word) })
            .then_some(facts)
    }
}

/// The tensor behind an accumulator, at one moment.
pub struct Leaf {
    pub tensor: WeakTensor,
    pub storage: Id,
    /// libtorch's count of its changes in place.
    pub version: u32,
}

impl Leaf {
    /// # Safety
    /// The shim has filled it in, and nothing else owns its reference.
    pub(super) unsafe fn own(table::Leaf { tensor, storage, version }: table::Leaf) -> Self {
        Self { tensor: Weak(tensor), storage, version }
    }
}

/// Histories that were cut off. Dropping it frees them, which runs destructors, so that happens outside the gate.
pub struct Bin(*mut c_void);

impl Default for Bin {
    fn default() -> Self {
        Self(std::ptr::null_mut())
    }
}

impl Drop for Bin {
    fn drop(&mut self) {
        // SAFETY: the pointer is null or a bin that the shim made, and is not used again.
        unsafe { (table().empty_bin)(self.0) }
    }
}
