//! Two questions for CPython that its stable interface does not answer safely.

use std::ffi::{CStr, c_int, c_void};
use std::sync::LazyLock;

use super::optional_function;

/// Whether Python runs on this thread. Any other must not wait for Python's lock, whose owner may be waiting for it.
pub fn runs_on_this_thread() -> bool {
    type ThreadState = extern "C" fn() -> *mut c_void;
    // SAFETY: this is its type in CPython, and it needs no lock.
    static STATE: LazyLock<Option<ThreadState>> =
        LazyLock::new(|| unsafe { optional_function(c"PyGILState_GetThisThreadState") });
    STATE.is_some_and(|state| !state().is_null())
}

/// The bytes of Python's small objects, which bypass malloc. `None` unless this thread holds Python's lock.
pub fn object_bytes() -> Option<u64> {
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
