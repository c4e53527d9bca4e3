//! The heap that one object takes by itself.

use std::ffi::CStr;
use std::ptr::null_mut;

use pyo3::ffi;
use pyo3::prelude::*;

use crate::heap::Heap;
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

impl<'h> Heap<'h> {
    /// What `sys.getsizeof` gives, as far as that can be known without running the program's code.
    pub fn own_size(&self, object: Object<'h>) -> usize {
        let class = object.class();
        let known = class.bases().find(|base| MEASURED.iter().chain(&INLINE).any(|name| *name == base.full_name()));
        let known = known.filter(|base| object.native_base(base.full_name()) == Some(*base));
        // SAFETY: a class has its sizes there, and an instance of an inline class its number of items.
        let bytes = unsafe {
            let basic = class.field::<usize>(offset::TYPE_BASIC_SIZE);
            match known {
                Some(base) if INLINE.contains(&base.full_name()) => {
                    basic + class.field::<usize>(offset::TYPE_ITEM_SIZE) * object.field::<usize>(offset::FIRST)
                }
                Some(base) => self.native_size(object, base).unwrap_or(basic),
                None => basic,
            }
        };
        bytes + if object.has_class_flag(ffi::Py_TPFLAGS_HAVE_GC) { COLLECTOR_HEADER_BYTES } else { 0 }
    }

    /// # Safety
    /// `base` is one of [`MEASURED`], and the object is an instance of it.
    unsafe fn native_size(&self, object: Object<'h>, base: Object<'h>) -> Option<usize> {
        // SAFETY: the slot is null, or a table that ends with an entry without a name. Each `__sizeof__` of those
        // classes ignores its arguments, and allocates only an integer, which cannot start a collection.
        unsafe {
            let mut next = ffi::PyType_GetSlot(base.pointer().cast(), ffi::Py_tp_methods).cast::<ffi::PyMethodDef>();
            while CStr::from_ptr(next.as_ref().filter(|entry| !entry.ml_name.is_null())?.ml_name) != c"__sizeof__" {
                next = next.add(1);
            }
            let size = ((*next).ml_meth.PyCFunction)(object.pointer(), null_mut());
            Bound::from_owned_ptr_or_err(self.py, size).ok()?.extract().ok()
        }
    }
}
