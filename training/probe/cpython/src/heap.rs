//! One read of the interpreter's objects.

use std::cell::{Cell, RefCell};

use pyo3::ffi;
use pyo3::prelude::*;

use crate::layout::{Layout, layout};
use crate::object::Object;
use crate::shape::Shape;
use crate::size::Measure;

/// The number of classes whose shape and measure are remembered. It is a prime, since the addresses of classes share their low bits.
pub const CACHED_CLASSES: usize = 1021;

/// The interpreter's objects, standing still.
pub struct Heap<'h> {
    pub(crate) py: Python<'h>,
    pub(crate) layout: &'static Layout,
    pub(crate) shapes: Vec<Cell<(usize, Shape)>>,
    pub(crate) measures: Vec<Cell<(usize, Measure)>>,
    /// The few objects that the read has had to ask for, which it lets go of at its end.
    pub(crate) borrowed: RefCell<Vec<Py<PyAny>>>,
}

/// Runs `work` on the objects as they are now. Gives `None` on a Python that [`crate::check_version`] refuses.
///
/// `work` is `Send` so that it cannot bring the GIL's token along, with which it could run bytecode or release the GIL.
pub fn read<T>(py: Python<'_>, work: impl for<'h> FnOnce(&'h Heap<'h>) -> T + Send) -> Option<T> {
    let shapes = vec![Cell::new((0, Shape::Leaf)); CACHED_CLASSES];
    let measures = vec![Cell::new((0, Measure::Fixed)); CACHED_CLASSES];
    Some(work(&Heap { py, layout: layout(py)?, shapes, measures, borrowed: RefCell::default() }))
}

impl<'h> Heap<'h> {
    /// An object that the caller holds.
    pub fn object<T>(&'h self, held: &Py<T>) -> Object<'h> {
        self.borrow(held.bind(self.py).as_any().clone())
    }

    pub(crate) fn borrow(&'h self, object: Bound<'h, PyAny>) -> Object<'h> {
        // SAFETY: the reference is kept until the read ends.
        let borrowed = unsafe { Object::at(object.as_ptr().cast()).unwrap_unchecked() };
        self.borrowed.borrow_mut().push(object.unbind());
        borrowed
    }

    /// A reference that outlasts the read.
    pub fn keep(&self, object: Object<'h>) -> Py<PyAny> {
        // SAFETY: the object is alive, and this thread holds the GIL.
        unsafe { Bound::from_borrowed_ptr(self.py, object.pointer()) }.unbind()
    }

    /// The dictionary behind `sys.modules`.
    fn module_table(&'h self) -> Option<Object<'h>> {
        // SAFETY: this thread holds the GIL, and the interpreter owns the result.
        unsafe { Object::at(ffi::PyImport_GetModuleDict().cast()) }
    }

    /// The globals of each imported module.
    pub fn namespaces(&'h self) -> impl Iterator<Item = Object<'h>> {
        let modules = self.module_table().into_iter().flat_map(Object::items);
        modules.filter_map(|(_, module)| self.namespace_of(module))
    }

    /// The globals of the module with this name, if it has been imported.
    pub fn namespace(&'h self, module: &str) -> Option<Object<'h>> {
        self.namespace_of(self.module_table()?.item(module)?)
    }

    fn namespace_of(&'h self, module: Object<'h>) -> Option<Object<'h>> {
        (self.shape(module) == Shape::Module).then(|| self.attributes(module))?
    }
}
