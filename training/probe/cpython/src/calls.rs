//! Hears of the calls of one Python function, without replacing it.
//!
//! A wrapper would add a frame to the program's stack, and torch.compile, `inspect` and the tracers would all meet it.
//! So this changes only the pointer through which native code calls the function, which no Python code can read.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use pyo3::ffi::PyObject;
use pyo3::prelude::*;

use crate::layout::{layout, offset};
use crate::object::Object;

type Vectorcall = unsafe extern "C" fn(*mut PyObject, *const *mut PyObject, usize, *mut PyObject) -> *mut PyObject;
type OnCall = Arc<dyn Fn(&Bound<'_, PyAny>) + Send + Sync>;

/// The highest bit of a call's number of arguments is a flag.
const COUNT_BITS: usize = usize::MAX >> 1;

/// How the interpreter runs a Python function. It is the same for all of them.
static INTERPRETERS: OnceLock<Vectorcall> = OnceLock::new();
/// It is locked only for a moment, and with the GIL, so no fork finds it locked.
static ON_CALL: Mutex<Option<OnCall>> = Mutex::new(None);

fn on_call() -> MutexGuard<'static, Option<OnCall>> {
    ON_CALL.lock().unwrap_or_else(PoisonError::into_inner)
}

unsafe extern "C" fn announce(
    function: *mut PyObject,
    arguments: *const *mut PyObject,
    count: usize,
    keywords: *mut PyObject,
) -> *mut PyObject {
    let listener = on_call().clone();
    if let Some(listener) = listener.filter(|_| count & COUNT_BITS > 0) {
        // SAFETY: there is a first argument, and the caller holds it.
        let tell = |py: Python<'_>| listener(&unsafe { Bound::from_borrowed_ptr(py, *arguments) });
        // A panic has been reported by its hook, and must not unwind through Python's C code.
        let _ = catch_unwind(AssertUnwindSafe(|| Python::try_attach(tell)));
    }
    // SAFETY: it was set before this function was put in its place, and gets the call as it came.
    unsafe { INTERPRETERS.get().unwrap_unchecked()(function, arguments, count, keywords) }
}

/// Where a Python function has the pointer.
fn slot_of(function: &Bound<'_, PyAny>) -> Option<*mut Vectorcall> {
    layout(function.py())?;
    // SAFETY: the caller holds the object and the GIL, and a class says where its instances have that pointer.
    unsafe {
        let class = Object::at(function.as_ptr().cast())?.native_base("function")?;
        Some(function.as_ptr().byte_add(class.field(offset::TYPE_VECTORCALL_OFFSET)).cast())
    }
}

/// Tells `listener` the first argument of each call that reaches `function` through native code, as a call of a bound
/// method with `*args` does. There is one listener at a time. Gives whether this function can be listened to.
pub fn listen(function: &Bound<'_, PyAny>, listener: impl Fn(&Bound<'_, PyAny>) + Send + Sync + 'static) -> bool {
    let Some(slot) = slot_of(function) else { return false };
    // SAFETY: the function is alive, and the GIL keeps other threads from calling it meanwhile.
    unsafe {
        // Another tool may have put its own pointer there.
        if !std::ptr::fn_addr_eq(*slot, *INTERPRETERS.get_or_init(|| *slot)) {
            return false;
        }
        *on_call() = Some(Arc::new(listener));
        *slot = announce;
    }
    true
}

/// Undoes [`listen`].
pub fn stop_listening(function: &Bound<'_, PyAny>) {
    *on_call() = None;
    if let Some((slot, &original)) = slot_of(function).zip(INTERPRETERS.get()) {
        // SAFETY: as in `listen`.
        unsafe {
            if std::ptr::fn_addr_eq(*slot, announce as Vectorcall) {
                *slot = original;
            }
        }
    }
}
