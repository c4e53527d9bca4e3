//! The shim that a tch program links, and the reference that keeps CUDA linked with it.

use torch_sys as _;

use super::table::{TABLE, Table};

// SAFETY: both are defined with these signatures, by our shim and by libtorch_cuda. The second is never called.
unsafe extern "C" {
    safe fn leaktop_shim_table() -> &'static Table;
    #[cfg(cuda_build)]
    #[link_name = "_ZN2at4cuda9warp_sizeEv"]
    fn warp_size() -> i32;
}

/// The linker drops libtorch_cuda when no symbol of it is used, and CUDA then looks absent.
/// Link flags do not reach the programs that depend on a library, but this does.
#[cfg(cuda_build)]
#[used]
static KEEP_CUDA: unsafe extern "C" fn() -> i32 = warp_size;

pub fn install() {
    TABLE.get_or_init(|| leaktop_shim_table());
}

/// The libtorch that this program was built against.
#[derive(Clone, Debug)]
pub struct Libtorch {
    /// Such as `2.15.0`.
    pub version: String,
    /// Where its libraries were at build time.
    pub folder: String,
    /// Whether it has CUDA support.
    pub cuda_build: bool,
}

/// Describes the libtorch that this program was built against.
pub fn linked_libtorch() -> Libtorch {
    install();
    Libtorch {
        version: super::torch_version(),
        folder: env!("LEAKTOP_LIBTORCH_LIB").to_owned(),
        cuda_build: cfg!(cuda_build),
    }
}
