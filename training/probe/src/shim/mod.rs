//! Safe access to the C++ shim, which is either linked in or loaded at run time.
#![allow(unsafe_code)]

mod hooks;
#[cfg(feature = "linked")]
pub mod linked;
mod table;
mod weak;

use std::ffi::{CStr, c_void};
use std::path::Path;
use std::sync::OnceLock;

pub use self::hooks::{Object, Seen};
use self::table::Table;
pub use self::table::{AllocatorFacts, Device, Verdict};
pub use self::weak::{Bin, Id, NODE, STORAGE, Scratch, TENSOR, Weak, WeakNode, WeakStorage, WeakTensor};

/// The files of the shim, for compiling against a torch that is only known at run time.
pub const SOURCES: [(&str, &str); 5] = [
    ("shim.cpp", include_str!("../../shim/shim.cpp")),
    ("observer.h", include_str!("../../shim/observer.h")),
    ("refs.h", include_str!("../../shim/refs.h")),
    ("saved.h", include_str!("../../shim/saved.h")),
    ("table.h", include_str!("../../shim/table.h")),
];

/// A process has one libtorch, and so one shim.
static TABLE: OnceLock<&'static Table> = OnceLock::new();

/// Everything that calls this is reached through a `Runtime`, whose making sets the table.
fn table() -> &'static Table {
    TABLE.wait()
}

/// Loads a shared library built from [`SOURCES`], for good.
pub fn load(path: &Path) -> Result<(), libloading::Error> {
    if TABLE.get().is_none() {
        // SAFETY: the library is our own shim. It has no initialisers to speak of, and its entry point has this type.
        let table = unsafe {
            let library = Box::leak(Box::new(libloading::Library::new(path)?));
            library.get::<extern "C" fn() -> &'static Table>(b"leaktop_shim_table")?()
        };
        TABLE.get_or_init(|| table);
    }
    Ok(())
}

pub fn torch_version() -> String {
    // SAFETY: the field points at a string literal of the shim.
    unsafe { CStr::from_ptr(table().torch_version) }.to_string_lossy().into_owned()
}

/// Starts or stops the operator callbacks, on every thread.
pub fn watch(on: bool) {
    (table().watch)(on.then_some(&hooks::HOOKS));
}

/// Whether the callbacks also get each operator's inputs, which costs time.
pub fn watch_inputs(on: bool) {
    (table().watch_inputs)(on);
}

/// Gives whether this thread's operators now bypass the callbacks.
pub fn silence_thread(silent: bool) -> bool {
    (table().silence_thread)(silent)
}

pub fn allocator(device: Device) -> Option<AllocatorFacts> {
    let mut facts = AllocatorFacts::default();
    (device.kind != Device::CPU && (table().allocator)(device, &mut facts)).then_some(facts)
}

pub fn device_name(device: Device) -> String {
    let mut scratch = Scratch::default();
    // SAFETY: the sink is the `Scratch` that `take_text` expects.
    unsafe { (table().device_name)(device, (&raw mut scratch).cast::<c_void>(), weak::take_text) };
    scratch.text
}
