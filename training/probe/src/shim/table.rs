//! The C interface of the shim. `shim/table.h` is its other half, and documents the fields.

use std::ffi::{c_char, c_void};
use std::sync::OnceLock;

/// A process has one libtorch, and so one shim.
pub static TABLE: OnceLock<&'static Table> = OnceLock::new();

/// Everything that calls this is reached through a `Runtime`, whose making sets the table.
pub fn table() -> &'static Table {
    TABLE.wait()
}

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

#[repr(u8)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[allow(dead_code, reason = "only the shim makes `Pinned`")]
pub enum Backing {
    #[default]
    Plain,
    Pinned,
    Shared,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct StorageSize {
    pub bytes: u64,
    pub device: Device,
    pub backing: Backing,
}

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape {
    pub sizes: [u32; 5],
    pub rank: u8,
    pub dtype: i8,
}

impl Shape {
    pub fn is_known(&self) -> bool {
        usize::from(self.rank) <= self.sizes.len()
    }

    /// Whether it is a flat `uint8`. torch copies and loads a storage through such a view, before its real tensor has it.
    pub fn is_raw(&self) -> bool {
        (self.rank, self.dtype) == (1, 0)
    }
}

#[repr(C)]
pub struct Sighting {
    pub reference: Ref,
    pub size: StorageSize,
    pub shape: Shape,
    pub kind: Kind,
    pub inner: bool,
    pub maybe_older: bool,
    pub carries_grad: bool,
    pub is_written: bool,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Leaf {
    pub tensor: Ref,
    pub storage: usize,
    pub version: u32,
}

#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Treatment {
    Ignore,
    Watch,
    WatchWithoutGrad,
}

#[repr(C)]
pub struct Hooks {
    pub begin: unsafe extern "C" fn(*const c_char, usize, bool, bool) -> Treatment,
    pub inputs: unsafe extern "C" fn(*const Sighting, usize, usize, bool),
    pub outputs: unsafe extern "C" fn(*const Sighting, usize, bool),
    pub end: extern "C" fn(bool),
    pub begin_node: unsafe extern "C" fn(Ref),
    pub begin_accumulator: unsafe extern "C" fn(&Leaf),
    pub end_node: extern "C" fn(usize),
    pub resume: extern "C" fn(),
    pub end_optimizer: extern "C" fn(),
}

#[repr(C)]
pub struct CounterHooks {
    pub born: extern "C" fn(Kind, usize, StorageSize),
    pub died: extern "C" fn(Kind, usize),
    pub resized: extern "C" fn(usize, StorageSize),
    pub node_runs: extern "C" fn(),
}

#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(dead_code, reason = "only the shim makes them")]
pub enum Counting {
    Works,
    NotTried,
    CannotHook,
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
    /// It stands for every CPU device, whatever index that has.
    pub const HOST: Self = Self { kind: Self::CPU, index: -1 };

    pub fn or_host(self) -> Self {
        if self.kind == Self::CPU { Self::HOST } else { self }
    }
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
    pub backing: Backing,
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
#[derive(Clone, Copy, Default, PartialEq)]
pub struct AllocatorFacts {
    pub requested: u64,
    pub allocated: u64,
    pub reserved: u64,
    pub failures: u64,
    pub peak: u64,
    pub private_pools: u64,
    pub splits: u64,
}

#[repr(C)]
pub struct Shown {
    pub tensor: usize,
    pub is_new: bool,
}

#[repr(C)]
pub struct Table {
    pub torch_version: &'static c_char,
    pub watch: extern "C" fn(Option<&'static Hooks>),
    pub watch_inputs: extern "C" fn(bool),
    pub suspend_callbacks: extern "C" fn(bool),
    pub set_tracing: extern "C" fn(bool),
    pub count: extern "C" fn(Option<&'static CounterHooks>) -> Counting,
    pub with_known_graph: unsafe extern "C" fn(*mut c_void, unsafe extern "C" fn(*mut c_void)),
    pub has_python_object: unsafe extern "C" fn(usize) -> bool,
    pub show: unsafe extern "C" fn(*const c_char, *const Shown, usize),
    pub is_alive: unsafe extern "C" fn(Kind, &Ref) -> bool,
    pub copy: unsafe extern "C" fn(Kind, &Ref) -> Ref,
    pub glance: unsafe extern "C" fn(&Ref, &mut StorageSize) -> bool,
    pub release: unsafe extern "C" fn(Kind, &mut Ref),
    pub next_nodes: unsafe extern "C" fn(&Ref, *mut c_void, TakeRef),
    pub digest: unsafe extern "C" fn(&Ref, &mut u64) -> bool,
    pub storage_size: unsafe extern "C" fn(&Ref, &mut StorageSize) -> bool,
    pub grad_fn: unsafe extern "C" fn(&Ref, &mut Ref) -> bool,
    pub leaf: unsafe extern "C" fn(&Ref, &mut Leaf) -> bool,
    pub tensor_facts: unsafe extern "C" fn(&Ref, &mut TensorFacts, *mut c_void, TakeText) -> bool,
    pub node_facts: unsafe extern "C" fn(&Ref, &mut NodeFacts, *mut c_void, TakeText, TakeWord) -> bool,
    pub cut: unsafe extern "C" fn(&Ref, &mut *mut c_void) -> bool,
    pub empty_bin: unsafe extern "C" fn(*mut c_void),
    pub tensor_contents: unsafe extern "C" fn(std::ptr::NonNull<c_void>, bool, &mut super::TensorContents) -> bool,
    pub device_name: unsafe extern "C" fn(Device, *mut c_void, TakeText),
    pub dtype_name: unsafe extern "C" fn(i8, *mut c_void, TakeText),
    pub allocator: extern "C" fn(Device, &mut AllocatorFacts) -> bool,
    pub pinned_bytes: extern "C" fn(&mut u64) -> bool,
    pub read_loss: unsafe extern "C" fn(usize, bool, &mut f64) -> bool,
    pub hide_inherited_references: unsafe extern "C" fn(usize) -> u32,
    pub restore_references: unsafe extern "C" fn(usize, u32),
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;
    use std::process::Command;

    use super::*;
    use crate::shim::TensorContents;

    fn size_of_field<Struct, Field>(_: fn(&Struct) -> &Field) -> usize {
        size_of::<Field>()
    }

    /// What C++ must find true of each struct.
    macro_rules! layouts {
        ($($name:ident { $($field:ident)* })*) => {[$(
            {
                // This does not compile if a field is left out of the list.
                let _ = |$name { $($field: _),* }: $name| ();
                format!("sizeof({}) == {}", stringify!($name), size_of::<$name>())
            },
            $(format!(
                "offsetof({0}, {1}) == {2} && sizeof({0}::{1}) == {3}",
                stringify!($name), stringify!($field), offset_of!($name, $field),
                size_of_field(|value: &$name| &value.$field),
            ),)*
        )*]};
    }

    macro_rules! values {
        ($($name:ident::$variant:ident)*) => {
            [$(format!("int({}::{}) == {}", stringify!($name), stringify!($variant), $name::$variant as u8)),*]
        };
    }

    #[test]
    fn the_header_has_the_same_layout() {
        let layouts = layouts! {
            Ref { object owner }
            StorageSize { bytes device backing }
            Shape { sizes rank dtype }
            Shown { tensor is_new }
            Sighting { reference size shape kind inner maybe_older carries_grad is_written }
            Leaf { tensor storage version }
            Hooks { begin inputs outputs end begin_node begin_accumulator end_node resume end_optimizer }
            CounterHooks { born died resized node_runs }
            Device { kind index }
            TensorFacts {
                shape dimensions owners element_bytes storage grad_fn grad base device backing is_parameter was_in_graph
            }
            TensorContents {
                storage indices grad element_bytes operator_hash requires_grad has_history is_scalar is_wrapper
                is_uncoalesced
            }
            NodeFacts { leaf is_accumulator }
            AllocatorFacts { requested allocated reserved failures peak private_pools splits }
            Table {
                torch_version watch watch_inputs suspend_callbacks set_tracing count with_known_graph has_python_object
                show is_alive copy glance
                release next_nodes digest storage_size grad_fn leaf tensor_facts node_facts cut empty_bin tensor_contents
                device_name dtype_name allocator pinned_bytes read_loss hide_inherited_references restore_references
            }
        };
        let values = values! {
            Kind::Tensor Kind::Storage Kind::Node Treatment::Ignore Treatment::Watch Treatment::WatchWithoutGrad
            Backing::Plain Backing::Pinned Backing::Shared Counting::Works Counting::NotTried Counting::CannotHook
        };
        let claims: String = layouts.iter().chain(&values).map(|claim| format!("static_assert({claim});\n")).collect();
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("layout.cpp");
        std::fs::write(&file, [include_str!("../../shim/table.h"), "using namespace leaktop;\n", &claims].concat())
            .unwrap();
        let output = Command::new("c++").args(["-std=c++20", "-fsyntax-only"]).arg(file).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
