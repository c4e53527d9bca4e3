//! Sorts objects by how they hold others, and reads what they hold.

use std::ffi::c_int;

use pyo3::ffi;

use crate::heap::{CACHED_CLASSES, Heap};
use crate::layout::{Address, field, offset};
use crate::object::Object;

/// How an object holds others. An instance of a subclass has the shape of its base.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Shape {
    /// It holds none that can be seen, as a number, a string or an opaque object of an extension.
    Leaf,
    List,
    Tuple,
    Deque,
    Dict,
    Set,
    Tensor,
    /// One of numpy's, which the collector cannot look into.
    Array,
    Function,
    Class,
    Module,
    Frame,
    /// A coroutine too.
    Generator,
    Other,
}

impl Shape {
    /// Whether it has entries.
    pub fn is_container(self) -> bool {
        matches!(self, Self::List | Self::Tuple | Self::Deque | Self::Dict | Self::Set)
    }
}

pub const TENSOR: &str = "torch._C.TensorBase";
const DEQUE: &str = "collections.deque";

const NATIVE_BASES: [(&str, Shape); 15] = [
    ("list", Shape::List),
    ("tuple", Shape::Tuple),
    ("dict", Shape::Dict),
    (DEQUE, Shape::Deque),
    ("set", Shape::Set),
    ("frozenset", Shape::Set),
    (TENSOR, Shape::Tensor),
    ("numpy.ndarray", Shape::Array),
    ("function", Shape::Function),
    ("type", Shape::Class),
    ("module", Shape::Module),
    ("frame", Shape::Frame),
    ("generator", Shape::Generator),
    ("coroutine", Shape::Generator),
    ("async_generator", Shape::Generator),
];

/// numpy's flag for an array that owns its data, which is then one block.
const OWNS_DATA: c_int = 4;

impl<'h> Heap<'h> {
    /// How the object holds others.
    #[inline]
    pub fn shape(&self, object: Object<'h>) -> Shape {
        let class = object.class().address();
        let cached = &self.shapes[class % CACHED_CLASSES];
        if cached.get().0 != class {
            cached.set((class, find_shape(object)));
        }
        cached.get().1
    }

    /// Visits all that the object refers to.
    pub fn each_referent(&'h self, object: Object<'h>, mut visit: impl FnMut(Object<'h>)) {
        let mut has_any = false;
        object.each_counted_referent(|referent| {
            has_any = true;
            visit(referent);
        });
        match self.shape(object) {
            Shape::Array => each_in_array(object, visit),
            // Before torch 2.10, a tensor that libtorch holds too shows the collector nothing.
            Shape::Tensor if !has_any => {
                let hooks = self.hooks_of(object).into_iter().filter_map(|(_, table)| table);
                self.attributes(object).into_iter().chain(hooks).for_each(visit);
            }
            _ => {}
        }
    }

    /// The number of a container's entries. Anything else has none.
    #[inline]
    pub fn length(&self, object: Object<'h>) -> usize {
        // SAFETY: each is read as what its shape says that it is.
        unsafe {
            match self.shape(object) {
                Shape::List | Shape::Tuple | Shape::Deque => object.field::<usize>(offset::FIRST),
                Shape::Dict => ffi::PyDict_Size(object.pointer()) as usize,
                Shape::Set => ffi::PySet_Size(object.pointer()) as usize,
                _ => 0,
            }
        }
    }

    /// Visits a container's entries from the oldest to the newest. Those of a dictionary come with their key.
    pub fn each_entry(&self, object: Object<'h>, mut visit: impl FnMut(Option<Object<'h>>, Object<'h>)) {
        match self.shape(object) {
            Shape::List | Shape::Tuple => object.elements().for_each(|element| visit(None, element)),
            Shape::Dict => object.items().for_each(|(key, value)| visit(Some(key), value)),
            Shape::Deque | Shape::Set if object.is_tracked() => {
                let base = [DEQUE, "set", "frozenset"].into_iter().find_map(|name| object.native_base(name));
                let is_entry = |entry: &Object<'h>| *entry != object.class();
                for base in base.into_iter() {
                    // SAFETY: it is tracked, and so whole. The base's traversal leaves a subclass's attributes out.
                    unsafe {
                        object.traverse_as(base, |entry| {
                            Some(entry).filter(is_entry).into_iter().for_each(|entry| visit(None, entry));
                        });
                    }
                }
            }
            _ => {}
        }
    }

    /// A deque's `maxlen`.
    pub fn deque_limit(&'h self, object: Object<'h>) -> Option<usize> {
        self.native_property(object, object.native_base(DEQUE)?, c"maxlen")?.integer()?.try_into().ok()
    }
}

#[cold]
fn find_shape(object: Object<'_>) -> Shape {
    let native = NATIVE_BASES.iter().find(|(name, _)| object.native_base(name).is_some());
    let other = if object.has_class_flag(ffi::Py_TPFLAGS_HAVE_GC) { Shape::Other } else { Shape::Leaf };
    native.map_or(other, |&(_, shape)| shape)
}

/// Visits an array's base, and the elements of an array of objects, such as a column of a DataFrame.
fn each_in_array<'h>(array: Object<'h>, mut visit: impl FnMut(Object<'h>)) {
    // SAFETY: it is an array, so it has these fields. One that owns its objects has them in one block, each null or alive.
    unsafe {
        array.link(offset::ARRAY_BASE).into_iter().for_each(&mut visit);
        let has_objects = array.link(offset::ARRAY_DTYPE).is_some_and(|it| it.field::<u8>(offset::DTYPE_KIND) == b'O');
        if has_objects && array.field::<c_int>(offset::ARRAY_FLAGS) & OWNS_DATA != 0 {
            let (data, sizes): (Address, Address) = (array.field(offset::ARRAY_DATA), array.field(offset::ARRAY_SIZES));
            let axes = 0..array.field::<c_int>(offset::ARRAY_RANK) as usize;
            let count: usize = axes.map(|axis| field::<usize>(sizes, axis * size_of::<usize>())).product();
            (0..count).filter_map(|index| Object::at(field(data, index * size_of::<Address>()))).for_each(visit);
        }
    }
}
