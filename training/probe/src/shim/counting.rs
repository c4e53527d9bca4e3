//! The reports of births and deaths that the shim makes, turned into safe calls.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::table::{CounterHooks, Counting, Kind, StorageSize, table};

/// Is told, on any thread, of each object that libtorch makes. An object is known by its address.
pub trait Births {
    /// `size` is that of a storage.
    fn born(kind: Kind, object: usize, size: StorageSize);
    /// Comes once for each birth, and before anything of the object is destroyed.
    fn died(kind: Kind, object: usize);
    /// It may also come for a storage whose birth was not reported.
    fn resized(storage: usize, size: StorageSize);
    /// Backward is about to run a node.
    fn node_runs();
    /// One of the others has panicked.
    fn give_up();
}

/// No panic may unwind into libtorch.
fn contain<B: Births>(hook: impl FnOnce()) {
    catch_unwind(AssertUnwindSafe(hook)).unwrap_or_else(|_| B::give_up());
}

extern "C" fn born<B: Births>(kind: Kind, object: usize, size: StorageSize) {
    contain::<B>(|| B::born(kind, object, size));
}

extern "C" fn died<B: Births>(kind: Kind, object: usize) {
    contain::<B>(|| B::died(kind, object));
}

extern "C" fn resized<B: Births>(storage: usize, size: StorageSize) {
    contain::<B>(|| B::resized(storage, size));
}

extern "C" fn node_runs<B: Births>() {
    contain::<B>(B::node_runs);
}

/// Starts the reports, on every thread.
pub fn count<B: Births>() -> Counting {
    let hooks =
        const { &CounterHooks { born: born::<B>, died: died::<B>, resized: resized::<B>, node_runs: node_runs::<B> } };
    (table().count)(Some(hooks))
}

/// Ends the reports of births. The deaths of those that were reported still follow.
pub fn stop_counting() {
    (table().count)(None);
}

/// Calls `look` while the graph of `shim/known_graph.h` is alive, and again when it is dead.
pub fn with_known_graph<Look: FnMut()>(mut look: Look) {
    unsafe extern "C" fn call<Look: FnMut()>(sink: *mut c_void) {
        // SAFETY: the sink is the closure, which is borrowed for the whole call.
        let _ = catch_unwind(AssertUnwindSafe(unsafe { &mut *sink.cast::<Look>() }));
    }
    // SAFETY: `call` expects this sink.
    unsafe { (table().with_known_graph)((&raw mut look).cast(), call::<Look>) };
}

/// Whether a tensor has ever been given to Python.
///
/// # Safety
/// Its birth has been reported, and the report of its death cannot return meanwhile.
pub unsafe fn has_python_object(tensor: usize) -> bool {
    // SAFETY: as the caller promises, it is not yet destroyed.
    unsafe { (table().has_python_object)(tensor) }
}
