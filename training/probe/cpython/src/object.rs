//! An object, and what can be read of it whatever its class overrides.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::{NonNull, null_mut};

use pyo3::ffi;

use crate::layout::{Address, field, offset};

/// A longer string is no name, no key and no line of a program.
const LONGEST_TEXT: ffi::Py_ssize_t = 4096;

/// An object that is alive for the length of a read. Two are equal if they are the same object.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Object<'h>(NonNull<ffi::PyObject>, PhantomData<&'h ()>);

impl<'h> Object<'h> {
    /// # Safety
    /// `address` is null, or an object that lives for `'h`, throughout which this thread holds the GIL.
    #[inline]
    pub(crate) unsafe fn at(address: Address) -> Option<Self> {
        NonNull::new(address.cast()).map(|pointer| Self(pointer, PhantomData))
    }

    #[inline]
    pub(crate) fn pointer(self) -> *mut ffi::PyObject {
        self.0.as_ptr()
    }

    /// # Safety
    /// The object has a `T` at this offset.
    pub(crate) unsafe fn field<T: Copy>(self, offset: usize) -> T {
        // SAFETY: the object is alive, and the caller promises the field.
        unsafe { field(self.pointer().cast(), offset) }
    }

    /// # Safety
    /// The object has a reference, or null, at this offset.
    pub(crate) unsafe fn link(self, offset: usize) -> Option<Self> {
        // SAFETY: what a live object refers to is alive.
        unsafe { Self::at(self.field(offset)) }
    }

    /// What `id` gives.
    #[inline]
    pub fn address(self) -> usize {
        self.0.addr().get()
    }

    /// The number of references to it.
    pub fn references(self) -> isize {
        // SAFETY: every object begins with its count. Later releases keep flags in its upper half.
        unsafe { self.field::<u32>(0) as isize }
    }

    /// Its real class, whatever `__class__` claims.
    #[inline]
    pub fn class(self) -> Self {
        // SAFETY: every object has a class.
        unsafe { Self::at(ffi::Py_TYPE(self.pointer()).cast()).unwrap_unchecked() }
    }

    pub(crate) fn has_class_flag(self, flag: u64) -> bool {
        // SAFETY: the class of a live object is alive.
        unsafe { ffi::PyType_GetFlags(ffi::Py_TYPE(self.pointer())) & flag != 0 }
    }

    /// Whether it is a class.
    pub fn is_class(self) -> bool {
        self.has_class_flag(ffi::Py_TPFLAGS_TYPE_SUBCLASS)
    }

    /// Of a class, its name, which for one that is written in C begins with its module.
    pub fn full_name(self) -> &'h str {
        // SAFETY: a class owns its name, which ends in a zero.
        let name = self.is_class().then(|| unsafe { CStr::from_ptr(self.field::<*const c_char>(offset::TYPE_NAME)) });
        name.and_then(|name| name.to_str().ok()).unwrap_or_default()
    }

    /// Of a class, its `__name__`.
    pub fn name(self) -> &'h str {
        self.full_name().rsplit('.').next().unwrap_or_default()
    }

    /// Of a class, itself and all that it derives from.
    pub fn bases(self) -> impl Iterator<Item = Self> {
        // SAFETY: a class has a tuple there, or null while it is being made.
        self.is_class().then(|| unsafe { self.link(offset::TYPE_MRO) }).flatten().into_iter().flat_map(Self::elements)
    }

    /// Whether its class is this one, or derives from it.
    pub fn is_instance(self, class: Self) -> bool {
        self.class().bases().any(|base| base == class)
    }

    /// The class with this full name that its class derives from, if that is written in C.
    pub fn native_base(self, full_name: &str) -> Option<Self> {
        // Only C can make an immutable class, so a Python class cannot pass for one by its name.
        // SAFETY: each base is a live class.
        let is_native = |base: &Self| unsafe { ffi::PyType_GetFlags(base.pointer().cast()) } & IMMUTABLE != 0;
        self.class().bases().filter(is_native).find(|base| base.full_name() == full_name)
    }

    /// Of a list or a tuple, its length.
    pub(crate) fn count(self) -> Option<usize> {
        let is_sequence = self.has_class_flag(ffi::Py_TPFLAGS_LIST_SUBCLASS | ffi::Py_TPFLAGS_TUPLE_SUBCLASS);
        // SAFETY: both have their length there.
        is_sequence.then(|| unsafe { self.field::<usize>(offset::FIRST) })
    }

    /// Of a list or a tuple, the element at `index`. One that native code is still filling has gaps.
    pub fn element(self, index: usize) -> Option<Self> {
        let is_list = self.has_class_flag(ffi::Py_TPFLAGS_LIST_SUBCLASS);
        let get = if is_list { ffi::PyList_GetItem } else { ffi::PyTuple_GetItem };
        // SAFETY: the index is within it, so this raises nothing and borrows the element.
        (index < self.count()?).then(|| unsafe { Self::at(get(self.pointer(), index as isize).cast()) })?
    }

    /// Of a list or a tuple, its elements.
    pub fn elements(self) -> impl DoubleEndedIterator<Item = Self> {
        (0..self.count().unwrap_or(0)).filter_map(move |index| self.element(index))
    }

    /// Of a dictionary, its keys with their values.
    pub fn items(self) -> impl Iterator<Item = (Self, Self)> {
        let (is_dict, mut position) = (self.has_class_flag(ffi::Py_TPFLAGS_DICT_SUBCLASS), 0);
        std::iter::from_fn(move || {
            let (mut key, mut value) = (null_mut(), null_mut());
            // SAFETY: it is a dictionary, and this borrows its next item.
            unsafe {
                let has_more = is_dict && ffi::PyDict_Next(self.pointer(), &mut position, &mut key, &mut value) != 0;
                has_more.then(|| Self::at(key.cast()).zip(Self::at(value.cast())))?
            }
        })
    }

    /// Of a dictionary, the value for a string. It scans, since a look-up could call the `__eq__` of another key.
    pub fn item(self, key: &str) -> Option<Self> {
        self.items().find(|(known, _)| known.is_text(key)).map(|(_, value)| value)
    }

    fn characters(self) -> Option<impl ExactSizeIterator<Item = char>> {
        // SAFETY: it is a string, and each index is within it. Unlike a conversion to UTF-8, this cannot allocate or fail.
        self.has_class_flag(ffi::Py_TPFLAGS_UNICODE_SUBCLASS).then(|| unsafe {
            let read = move |index| char::from_u32(ffi::PyUnicode_ReadChar(self.pointer(), index));
            let length = ffi::PyUnicode_GetLength(self.pointer()).min(LONGEST_TEXT);
            (0..length).map(move |index| read(index).unwrap_or(char::REPLACEMENT_CHARACTER))
        })
    }

    /// Of a string, its text, or the beginning of a very long one.
    pub fn text(self) -> Option<String> {
        self.characters().map(Iterator::collect)
    }

    /// Whether it is this string.
    pub fn is_text(self, text: &str) -> bool {
        self.characters().is_some_and(|own| own.len() <= text.len() && own.eq(text.chars()))
    }

    /// Whether it is a string that Python has interned, as it does the names and the word-like constants in code.
    pub fn is_interned(self) -> bool {
        // SAFETY: a string keeps that in the lowest two bits of its state.
        self.has_class_flag(ffi::Py_TPFLAGS_UNICODE_SUBCLASS)
            && unsafe { self.field::<u8>(offset::TEXT_STATE) } & 3 != 0
    }

    /// Of an `int` or a `bool` that fits, its value.
    pub fn integer(self) -> Option<i64> {
        let mut overflow = 0;
        // SAFETY: it is an integer, so this calls no `__index__`, and reports an overflow without raising.
        let read = || unsafe { ffi::PyLong_AsLongLongAndOverflow(self.pointer(), &mut overflow) };
        self.has_class_flag(ffi::Py_TPFLAGS_LONG_SUBCLASS).then(read).filter(|_| overflow == 0)
    }

    /// Whether it is an `int`, a `bool` or a `float` other than zero.
    pub fn is_nonzero(self) -> bool {
        // SAFETY: a `float` has its value there.
        let is_float = self.native_base("float").is_some_and(|_| unsafe { self.field::<f64>(offset::FIRST) } != 0.0);
        is_float || self.integer().is_some_and(|value| value != 0)
    }

    /// Whether it is `None`.
    pub fn is_none(self) -> bool {
        // SAFETY: this only gives an address.
        self.pointer() == unsafe { ffi::Py_None() }
    }

    /// Whether the collector tracks it. It does not while an object is being built or torn down.
    #[inline]
    pub fn is_tracked(self) -> bool {
        // SAFETY: the object is alive.
        unsafe { ffi::PyObject_GC_IsTracked(self.pointer()) != 0 }
    }

    /// Visits what it refers to, exactly as the collector counts references.
    pub fn each_counted_referent(self, visit: impl FnMut(Self)) {
        // The collector also stops tracking a whole tuple or dictionary that has only strings, numbers and arrays.
        // SAFETY: the object is alive.
        let is_plain =
            || unsafe { ffi::PyTuple_CheckExact(self.pointer()) + ffi::PyDict_CheckExact(self.pointer()) } != 0;
        if self.is_tracked() || is_plain() {
            // SAFETY: the object is whole, and this is its own class.
            unsafe { self.traverse_as(self.class(), visit) }
        }
    }

    /// # Safety
    /// The object is whole, and an instance of `class`.
    pub(crate) unsafe fn traverse_as<Visit: FnMut(Self)>(self, class: Self, visit: Visit) {
        // A panic must not unwind through Python's C code, so it ends the traversal and goes on from here.
        type State<Visit> = (Visit, std::thread::Result<()>);
        unsafe extern "C" fn forward<'h, Visit: FnMut(Object<'h>)>(
            to: *mut ffi::PyObject,
            state: *mut c_void,
        ) -> c_int {
            // SAFETY: `state` is the one below, and what a live object refers to is alive.
            let ((visit, outcome), to) = unsafe { (&mut *state.cast::<State<Visit>>(), Object::at(to.cast())) };
            *outcome = catch_unwind(AssertUnwindSafe(|| to.into_iter().for_each(visit)));
            c_int::from(outcome.is_err())
        }
        let mut state: State<Visit> = (visit, Ok(()));
        // SAFETY: the slot has this type. A traversal may run no code and change nothing, or the collector would crash.
        unsafe {
            let slot = ffi::PyType_GetSlot(class.pointer().cast(), ffi::Py_tp_traverse);
            if let Some(traverse) = std::mem::transmute::<Address, Option<ffi::traverseproc>>(slot) {
                traverse(self.pointer(), forward::<Visit>, (&raw mut state).cast());
            }
        }
        state.1.unwrap_or_else(|panic| resume_unwind(panic));
    }
}

const IMMUTABLE: u64 = ffi::Py_TPFLAGS_IMMUTABLETYPE;
