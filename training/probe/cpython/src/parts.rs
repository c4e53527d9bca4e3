//! Reads the named parts of objects: attributes, slots and a function's closure.

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;

use pyo3::ffi;
use pyo3::prelude::*;

use crate::collector::without_collection;
use crate::frames::Code;
use crate::heap::Heap;
use crate::layout::{Address, offset};
use crate::object::Object;
use crate::shape::Shape;

// SAFETY: this is its signature in every release that `layout` knows.
unsafe extern "C" {
    fn _PyObject_GetDictPtr(object: *mut ffi::PyObject) -> *mut Address;
}

/// The kinds of `PyMemberDef` that are references, and the kind that is an `int`.
const REFERENCE_MEMBERS: [c_int; 2] = [6, 16];
const INTEGER_MEMBER: c_int = 1;

/// A function that is written in Python.
#[derive(Clone, Copy)]
pub struct Function<'h> {
    /// Its code.
    pub code: Code<'h>,
    /// Its `__qualname__`.
    pub qualified_name: Object<'h>,
    /// A tuple of cells.
    pub closure: Option<Object<'h>>,
    /// A tuple.
    pub defaults: Option<Object<'h>>,
    /// A dictionary.
    pub keyword_defaults: Option<Object<'h>>,
}

/// The members that this very class defines, each with its name, its kind and its offset.
fn members<'h>(class: Object<'h>) -> impl Iterator<Item = (&'h CStr, c_int, usize)> {
    // SAFETY: the slot is null, or a table that the class owns and that ends with an entry without a name.
    let mut next =
        unsafe { ffi::PyType_GetSlot(class.pointer().cast(), ffi::Py_tp_members) }.cast::<ffi::PyMemberDef>();
    std::iter::from_fn(move || {
        // SAFETY: as above.
        unsafe {
            let member = next.as_ref().filter(|member| !member.name.is_null())?;
            next = next.add(1);
            Some((CStr::from_ptr(member.name), member.type_code, member.offset as usize))
        }
    })
}

impl<'h> Object<'h> {
    /// Its slots that are set, and for a class that is written in C, its fields that Python can name.
    pub fn members(self, class: Self) -> impl Iterator<Item = (&'h str, Self)> {
        let own = self.is_instance(class).then(|| members(class)).into_iter().flatten();
        own.filter(|(_, kind, _)| REFERENCE_MEMBERS.contains(kind)).filter_map(move |(name, _, offset)| {
            // SAFETY: it is an instance of the class, which says that it has a reference there.
            Some((name.to_str().ok()?, unsafe { self.link(offset) }?))
        })
    }

    /// The slot or field with this name.
    pub fn member(self, name: &str) -> Option<Self> {
        let mut all = self.class().bases().flat_map(|base| self.members(base));
        all.find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    pub(crate) fn integer_member(self, name: &CStr) -> Option<c_int> {
        let (_, _, offset) = members(self.class()).find(|&(known, kind, _)| known == name && kind == INTEGER_MEMBER)?;
        // SAFETY: its class says that it has an `int` there.
        Some(unsafe { self.field(offset) })
    }

    /// # Safety
    /// Instances of the native class with this name have a reference, or null, at this offset.
    unsafe fn link_in(self, class: &str, offset: usize) -> Option<Self> {
        // SAFETY: it is such an instance.
        self.native_base(class).and_then(|_| unsafe { self.link(offset) })
    }

    /// The value of a closure's cell. Anything else is its own value.
    pub fn out_of_cell(self) -> Option<Self> {
        // SAFETY: a cell has its value there.
        if self.native_base("cell").is_some() { unsafe { self.link(offset::FIRST) } } else { Some(self) }
    }

    /// What a weak reference refers to, while that lives.
    pub fn weak_target(self) -> Option<Self> {
        // SAFETY: it has its target there, or `None`. A target that is being torn down has no references left.
        let target = ["weakref.ReferenceType", "weakref"].map(|name| unsafe { self.link_in(name, offset::FIRST) });
        target.into_iter().flatten().find(|target| !target.is_none() && target.references() > 0)
    }

    /// Of a bound method, its function and its `self`.
    pub fn method(self) -> Option<(Self, Self)> {
        // SAFETY: a method has them there.
        unsafe { self.link_in("method", offset::FIRST).zip(self.link_in("method", offset::METHOD_SELF)) }
    }
}

impl<'h> Heap<'h> {
    /// The dictionary of an object's attributes, or of a class's, if it has one.
    pub fn attributes(&self, object: Object<'h>) -> Option<Object<'h>> {
        // SAFETY: a class has its dictionary there. For an instance, Python may first have to make the dictionary from
        // the values that it keeps inline, which it would do as well for `vars`. The instance then owns it.
        unsafe {
            if object.is_class() {
                return object.link(offset::TYPE_DICT);
            }
            Object::at(*without_collection(self.py, || _PyObject_GetDictPtr(object.pointer())).as_ref()?)
        }
    }

    /// An attribute in the object's own dictionary.
    pub fn attribute(&self, object: Object<'h>, name: &str) -> Option<Object<'h>> {
        self.attributes(object)?.item(name)
    }

    /// The object as a function, if it is one.
    pub fn function(&self, object: Object<'h>) -> Option<Function<'h>> {
        (self.shape(object) == Shape::Function).then_some(())?;
        // SAFETY: a function has these fields. Reading them as attributes would call the program's audit hooks.
        unsafe {
            Some(Function {
                code: Code::new(object.link(offset::FUNCTION_CODE)?, self.layout)?,
                qualified_name: object.link(offset::FUNCTION_QUALIFIED_NAME)?,
                closure: object.link(offset::FUNCTION_CLOSURE),
                defaults: object.link(offset::FUNCTION_DEFAULTS),
                keyword_defaults: object.link(offset::FUNCTION_KEYWORD_DEFAULTS),
            })
        }
    }

    /// Calls a getter of a native `base` of the object's class. Only getters that run no bytecode may be named.
    pub(crate) fn native_property(&'h self, object: Object<'h>, base: Object<'h>, name: &CStr) -> Option<Object<'h>> {
        // SAFETY: the slot is null, or a table that ends with an entry without a name. The getter is for this class.
        unsafe {
            let mut next = ffi::PyType_GetSlot(base.pointer().cast(), ffi::Py_tp_getset).cast::<ffi::PyGetSetDef>();
            while CStr::from_ptr(next.as_ref().filter(|entry| !entry.name.is_null())?.name) != name {
                next = next.add(1);
            }
            let get = (*next).get?;
            let value = without_collection(self.py, || get(object.pointer(), null_mut()));
            Bound::from_owned_ptr_or_err(self.py, value).ok().map(|value| self.borrow(value))
        }
    }
}
