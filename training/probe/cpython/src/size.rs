//! The heap that one object takes by itself.

use std::ffi::CStr;
use std::ptr::null_mut;

use pyo3::ffi;
use pyo3::prelude::*;

use crate::collector::without_collection;
use crate::heap::{CACHED_CLASSES, Heap};
use crate::layout::offset;
use crate::object::Object;

/// The classes whose `__sizeof__` is known to run no bytecode and to keep the GIL. That of an extension may do either.
const MEASURED: [&str; 13] = [
    "str",
    "int",
    "list",
    "collections.OrderedDict",
    "dict",
    "set",
    "frozenset",
    "bytearray",
    "collections.deque",
    "numpy.ndarray",
    "array.array",
    "_io.BytesIO",
    "frame",
];
/// The classes that are as long as their number of items says.
const INLINE: [&str; 2] = ["bytes", "tuple"];
const COLLECTOR_HEADER_BYTES: usize = 16;

/// How the instances of a class are measured.
#[derive(Clone, Copy)]
pub enum Measure {
    /// All have the size that their class says.
    Fixed,
    Inline,
    /// By this `__sizeof__`.
    Native(ffi::PyCFunction),
}

impl<'h> Heap<'h> {
    /// What `sys.getsizeof` gives, as far as that can be known without running the program's code.
    pub fn own_size(&self, object: Object<'h>) -> usize {
        let class = object.class();
        let cached = &self.measures[class.address() % CACHED_CLASSES];
        if cached.get().0 != class.address() {
            cached.set((class.address(), find_measure(object).unwrap_or(Measure::Fixed)));
        }
        // SAFETY: a class has its sizes there, and an instance of an inline class its number of items. Each of the
        // `__sizeof__` ignores its arguments. That of `BytesIO` allocates a method, which must start no collection.
        let bytes = unsafe {
            let basic = class.field::<usize>(offset::TYPE_BASIC_SIZE);
            match cached.get().1 {
                Measure::Fixed => basic,
                Measure::Inline => {
                    basic + class.field::<usize>(offset::TYPE_ITEM_SIZE) * object.field::<usize>(offset::FIRST)
                }
                Measure::Native(size_of) => without_collection(self.py, || {
                    let size = Bound::from_owned_ptr_or_err(self.py, size_of(object.pointer(), null_mut()));
                    size.and_then(|size| size.extract()).unwrap_or(basic)
                }),
            }
        };
        bytes + if object.has_class_flag(ffi::Py_TPFLAGS_HAVE_GC) { COLLECTOR_HEADER_BYTES } else { 0 }
    }
}

#[cold]
fn find_measure(object: Object<'_>) -> Option<Measure> {
    let is_known = |base: &Object| MEASURED.iter().chain(&INLINE).any(|name| *name == base.full_name());
    let base =
        object.class().bases().find(is_known).filter(|base| object.native_base(base.full_name()) == Some(*base))?;
    if INLINE.contains(&base.full_name()) {
        return Some(Measure::Inline);
    }
    // SAFETY: the slot is null, or a table that ends with an entry without a name.
    unsafe {
        let mut next = ffi::PyType_GetSlot(base.pointer().cast(), ffi::Py_tp_methods).cast::<ffi::PyMethodDef>();
        while CStr::from_ptr(next.as_ref().filter(|entry| !entry.ml_name.is_null())?.ml_name) != c"__sizeof__" {
            next = next.add(1);
        }
        Some(Measure::Native((*next).ml_meth.PyCFunction))
    }
}
