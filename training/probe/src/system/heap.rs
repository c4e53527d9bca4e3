//! The bytes in use on the heap. Resident memory misleads both ways: it keeps what was freed, and hides what fills old holes.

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

/// What malloc has handed out. It walks the free lists, so its cost varies.
pub fn malloc_bytes() -> Option<u64> {
    type MallInfo = extern "C" fn() -> libc::mallinfo2;
    // SAFETY: this is its type in glibc 2.33 and later; older ones lack it.
    static MALLINFO: LazyLock<Option<MallInfo>> = LazyLock::new(|| unsafe { optional_function(c"mallinfo2") });
    let info = (*MALLINFO)?();
    Some(info.uordblks + info.hblkhd).filter(|&bytes| bytes >= LEAST_PLAUSIBLE).map(|bytes| bytes as u64)
}
