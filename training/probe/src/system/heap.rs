//! The bytes in use on the heap. Resident memory misleads both ways: it keeps what was freed, and hides what fills old holes.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{optional_function, python};

/// A process with libtorch in it has more than this, so less means that another allocator is at work.
const LEAST_PLAUSIBLE: usize = 1 << 20;

static VIEWER_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Tells the probe how much heap a viewer in this process takes, so that it is not taken for the program's.
pub fn report_viewer_heap(bytes: usize) {
    VIEWER_BYTES.store(bytes, Ordering::Relaxed);
}

pub fn viewer_bytes() -> usize {
    VIEWER_BYTES.load(Ordering::Relaxed)
}

/// What malloc and Python's own allocator have handed out, and whether the second is included.
pub fn bytes_in_use() -> Option<(u64, bool)> {
    let objects = python::object_bytes();
    Some((malloc_bytes()? + objects.unwrap_or_default(), objects.is_some()))
}

/// What malloc has handed out. glibc walks its free lists for it, so the cost varies.
pub fn malloc_bytes() -> Option<u64> {
    // A library may bring an allocator along that malloc does not use, so each is believed only if it owns malloc.
    let bytes = jemalloc_bytes().or_else(tcmalloc_bytes).or_else(glibc_bytes);
    bytes.filter(|&bytes| bytes >= LEAST_PLAUSIBLE).map(|bytes| bytes as u64)
}

/// The function called `name`, if it is in the same file as the process's malloc.
///
/// # Safety
/// `Function` is that function's pointer type.
unsafe fn beside_malloc<Function>(name: &CStr) -> Option<Function> {
    let file_of = |name| {
        // SAFETY: the address is only looked up, and zeros are a valid `Dl_info`.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(optional_function::<*const c_void>(name)?, &mut info) != 0).then_some(info.dli_fbase)
        }
    };
    // SAFETY: the caller promises the type.
    (file_of(name)? == file_of(c"malloc")?).then(|| unsafe { optional_function(name) })?
}

fn jemalloc_bytes() -> Option<usize> {
    type Control = unsafe extern "C" fn(*const c_char, *mut c_void, *mut usize, *mut c_void, usize) -> c_int;
    // SAFETY: this is its type in jemalloc.
    static CONTROL: LazyLock<Option<Control>> = LazyLock::new(|| unsafe { beside_malloc(c"mallctl") });
    let control = (*CONTROL)?;
    let (mut epoch, mut bytes, mut length) = (1_u64, 0_usize, size_of::<usize>());
    // SAFETY: each pointer is to a value of the type and length that its name takes. A new epoch refreshes the figures.
    let is_read = unsafe {
        control(c"epoch".as_ptr(), null_mut(), null_mut(), (&raw mut epoch).cast(), size_of::<u64>()) == 0
            && control(c"stats.allocated".as_ptr(), (&raw mut bytes).cast(), &mut length, null_mut(), 0) == 0
    };
    is_read.then_some(bytes)
}

fn tcmalloc_bytes() -> Option<usize> {
    type Property = unsafe extern "C" fn(*const c_char, *mut usize) -> c_int;
    // SAFETY: this is its type in gperftools.
    static PROPERTY: LazyLock<Option<Property>> =
        LazyLock::new(|| unsafe { beside_malloc(c"MallocExtension_GetNumericProperty") });
    let mut bytes = 0;
    // SAFETY: it reads the name, and writes one `size_t`.
    (unsafe { (*PROPERTY)?(c"generic.current_allocated_bytes".as_ptr(), &mut bytes) } != 0).then_some(bytes)
}

fn glibc_bytes() -> Option<usize> {
    type MallInfo = extern "C" fn() -> libc::mallinfo2;
    // SAFETY: this is its type in glibc 2.33 and later; older ones lack it.
    static MALLINFO: LazyLock<Option<MallInfo>> = LazyLock::new(|| unsafe { optional_function(c"mallinfo2") });
    let info = (*MALLINFO)?();
    Some(info.uordblks + info.hblkhd)
}
