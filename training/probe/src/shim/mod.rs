//! Safe access to the C++ shim, which is either linked in or loaded at run time.
#![allow(unsafe_code)]

mod contents;
mod counting;
mod hooks;
#[cfg(feature = "linked")]
pub mod linked;
mod live;
mod table;
mod weak;

use std::ffi::{CStr, c_void};
use std::path::Path;

pub use self::contents::{TensorContents, tensor_contents};
pub use self::counting::{Births, count, has_python_object, stop_counting, with_known_graph};
pub use self::hooks::{Callbacks, Object, Operator, Seen};
pub use self::live::{LiveTensor, read_loss, show};
pub use self::table::{AllocatorFacts, Backing, Counting, Device, Kind, Shape, StorageSize, Treatment};
use self::table::{TABLE, Table, table};
pub use self::weak::{Bin, Id, Leaf, NODE, STORAGE, Scratch, TENSOR, Weak, WeakNode, WeakStorage, WeakTensor};

/// The files of the shim, for compiling against a torch that is only known at run time.
pub const SOURCES: [(&str, &str); 16] = [
    ("shim.cpp", include_str!("../../shim/shim.cpp")),
    ("allocators.h", include_str!("../../shim/allocators.h")),
    ("births.h", include_str!("../../shim/births.h")),
    ("contents.h", include_str!("../../shim/contents.h")),
    ("deaths.h", include_str!("../../shim/deaths.h")),
    ("fields.h", include_str!("../../shim/fields.h")),
    ("forks.h", include_str!("../../shim/forks.h")),
    ("holdable.h", include_str!("../../shim/holdable.h")),
    ("known_graph.h", include_str!("../../shim/known_graph.h")),
    ("loss.h", include_str!("../../shim/loss.h")),
    ("observer.h", include_str!("../../shim/observer.h")),
    ("refs.h", include_str!("../../shim/refs.h")),
    ("saved.h", include_str!("../../shim/saved.h")),
    ("sightings.h", include_str!("../../shim/sightings.h")),
    ("slots.h", include_str!("../../shim/slots.h")),
    ("table.h", include_str!("../../shim/table.h")),
];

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

/// Starts the operator callbacks, on every thread.
pub fn watch<C: Callbacks>() {
    (table().watch)(Some(const { &hooks::hooks::<C>() }));
}

pub fn stop_watching() {
    (table().watch)(None);
}

/// Whether the callbacks also get each operator's inputs, which costs time.
pub fn watch_inputs(on: bool) {
    (table().watch_inputs)(on);
}

/// Takes our callbacks out of libtorch's path on every thread, or puts them back. Profilers are not affected.
pub fn suspend_callbacks(suspended: bool) {
    (table().suspend_callbacks)(suspended);
}

/// With tracing off, the callbacks are out of libtorch's path.
pub fn set_tracing(on: bool) {
    (table().set_tracing)(on);
}

pub fn allocator(device: Device) -> Option<AllocatorFacts> {
    let mut facts = AllocatorFacts::default();
    (device.kind != Device::CPU && (table().allocator)(device, &mut facts)).then_some(facts)
}

/// The pinned memory that libtorch holds, its cache included.
pub fn pinned_bytes() -> Option<u64> {
    let mut bytes = 0;
    (table().pinned_bytes)(&mut bytes).then_some(bytes)
}

/// `float32[64, 512]`, if the shape is known.
pub fn describe(shape: Shape) -> Option<String> {
    let (sizes, mut scratch) = (shape.sizes.get(..shape.rank.into())?, Scratch::default());
    // SAFETY: the sink is the `Scratch` that `take_text` expects.
    unsafe { (table().dtype_name)(shape.dtype, (&raw mut scratch).cast::<c_void>(), weak::take_text) };
    Some(format!("{}{sizes:?}", scratch.text))
}

pub fn device_name(device: Device) -> String {
    let mut scratch = Scratch::default();
    // SAFETY: the sink is the `Scratch` that `take_text` expects.
    unsafe { (table().device_name)(device, (&raw mut scratch).cast::<c_void>(), weak::take_text) };
    scratch.text
}
