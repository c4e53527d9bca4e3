//! The C interface of the shim. `shim/table.h` is its other half, and documents the fields.

use std::ffi::{c_char, c_void};

#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Tensor,
    Storage,
    Node,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Ref {
    pub object: usize,
    pub owner: usize,
}

#[repr(C)]
pub struct Sighting {
    pub reference: Ref,
    pub kind: Kind,
    pub inner: bool,
    pub maybe_older: bool,
    pub carries_grad: bool,
}

#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Ignore,
    Watch,
    WatchWithoutGrad,
}

#[repr(C)]
pub struct Hooks {
    pub begin: unsafe extern "C" fn(*const c_char, usize, bool) -> Verdict,
    pub inputs: unsafe extern "C" fn(*const Sighting, usize, bool),
    pub outputs: unsafe extern "C" fn(*const Sighting, usize, bool),
    pub end: extern "C" fn(bool),
    pub begin_node: unsafe extern "C" fn(Ref, usize),
    pub end_node: extern "C" fn(),
}

pub type TakeText = unsafe extern "C" fn(*mut c_void, *const u8, usize);
pub type TakeRef = unsafe extern "C" fn(*mut c_void, Ref);
pub type TakeWord = unsafe extern "C" fn(*mut c_void, usize);

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Device {
    pub kind: i8,
    pub index: i8,
}

impl Device {
    /// `c10::DeviceType::CPU` and `CUDA`.
    pub const CPU: i8 = 0;
    pub const CUDA: i8 = 1;
}

#[repr(C)]
#[derive(Default)]
pub struct TensorFacts {
    pub shape: [i64; 8],
    pub dimensions: u32,
    pub owners: u32,
    pub element_bytes: u64,
    pub storage: usize,
    pub grad_fn: usize,
    pub grad: usize,
    pub base: usize,
    pub device: Device,
    pub is_parameter: bool,
    pub was_in_graph: bool,
}

#[repr(C)]
#[derive(Default)]
pub struct NodeFacts {
    pub leaf: usize,
    pub is_accumulator: bool,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct AllocatorFacts {
    pub requested: u64,
    pub allocated: u64,
    pub reserved: u64,
    pub failures: u64,
}

#[repr(C)]
pub struct Table {
    pub torch_version: &'static c_char,
    pub watch: extern "C" fn(Option<&'static Hooks>),
    pub watch_inputs: extern "C" fn(bool),
    pub silence_thread: extern "C" fn(bool) -> bool,
    pub is_alive: unsafe extern "C" fn(Kind, &Ref) -> bool,
    pub is_shell: unsafe extern "C" fn(Kind, &Ref) -> bool,
    pub copy: unsafe extern "C" fn(Kind, &Ref) -> Ref,
    pub storage_size: unsafe extern "C" fn(&Ref, &mut u64, &mut Device) -> bool,
    pub release: unsafe extern "C" fn(Kind, &mut Ref),
    pub grad_fn: unsafe extern "C" fn(&Ref, &mut Ref) -> bool,
    pub next_nodes: unsafe extern "C" fn(&Ref, *mut c_void, TakeRef),
    pub tensor_facts: unsafe extern "C" fn(&Ref, &mut TensorFacts, *mut c_void, TakeText) -> bool,
    pub node_facts: unsafe extern "C" fn(&Ref, &mut NodeFacts, *mut c_void, TakeText, TakeWord) -> bool,
    pub digest: unsafe extern "C" fn(&Ref, &mut u64) -> bool,
    pub cut: unsafe extern "C" fn(&Ref, &mut *mut c_void) -> bool,
    pub empty_bin: unsafe extern "C" fn(*mut c_void),
    pub device_name: unsafe extern "C" fn(Device, *mut c_void, TakeText),
    pub allocator: extern "C" fn(Device, &mut AllocatorFacts) -> bool,
}
