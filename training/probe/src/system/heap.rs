//! The bytes in use on the heap. Resident memory misleads both ways: it keeps what was freed, and hides what fills old holes.

use std::ffi::{CStr, c_int, c_void};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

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

/// # Safety
/// `Function` is the pointer type of the function called `name`.
unsafe fn optional_function<Function>(name: &CStr) -> Option<Function> {
    // SAFETY: dlsym only looks the name up, and the caller promises the type.
    unsafe {
        let address: *mut c_void = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

/// What malloc has handed out. It walks the free lists, so its cost varies.
pub fn malloc_bytes() -> Option<u64> {
    type MallInfo = extern "C" fn() -> libc::mallinfo2;
    // SAFETY: this is its type in glibc 2.33 and later; older ones lack it.
    static MALLINFO: LazyLock<Option<MallInfo>> = LazyLock::new(|| unsafe { optional_function(c"mallinfo2") });
    let info = (*MALLINFO)?();
    Some(info.uordblks + info.hblkhd).filter(|&bytes| bytes >= LEAST_PLAUSIBLE).map(|bytes| bytes as u64)
}

/// The bytes of Python's small objects, which bypass malloc. `None` unless this thread holds Python's lock.
pub fn python_object_bytes() -> Option<u64> {
    type HoldsLock = extern "C" fn() -> c_int;
    type PrintStats = unsafe extern "C" fn(*mut libc::FILE) -> c_int;
    // SAFETY: these are their types in CPython. The second is behind sys._debugmallocstats().
    static FUNCTIONS: LazyLock<Option<(HoldsLock, PrintStats)>> = LazyLock::new(|| unsafe {
        optional_function(c"PyGILState_Check").zip(optional_function(c"_PyObject_DebugMallocStats"))
    });
    let (_, print_stats) = FUNCTIONS.filter(|(holds_lock, _)| holds_lock() == 1)?;
    let mut text = [0_u8; 16 << 10];
    // SAFETY: the stream writes within the buffer and is closed before that is read; we hold Python's lock.
    unsafe {
        let stream = libc::fmemopen(text.as_mut_ptr().cast(), text.len() - 1, c"w".as_ptr());
        if stream.is_null() {
            return None;
        }
        print_stats(stream);
        libc::fclose(stream);
    }
    let text = CStr::from_bytes_until_nul(&text).ok()?.to_str().ok()?;
    let line = text.lines().find(|line| line.contains("bytes in allocated blocks"))?;
    line.split('=').nth(1)?.trim().replace(',', "").parse().ok()
}
