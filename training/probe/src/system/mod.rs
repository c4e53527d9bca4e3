//! What the operating system and the GPU driver say about the process.
#![allow(unsafe_code)]

pub mod allocator;
pub mod heap;
pub mod host;
pub mod nvml;
pub mod process;
pub mod python;
pub mod signals;
pub mod stack;

use std::ffi::{CStr, c_void};

/// # Safety
/// `Function` is the pointer type of the function called `name`.
unsafe fn optional_function<Function>(name: &CStr) -> Option<Function> {
    // SAFETY: dlsym only looks the name up, and the caller promises the type.
    unsafe {
        let address: *mut c_void = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}
