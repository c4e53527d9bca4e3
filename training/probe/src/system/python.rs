//! CPython's lock and allocator, for code that is also built without Python. There, these find no interpreter.

use std::ffi::{CStr, c_int, c_void};
use std::sync::LazyLock;

use super::optional_function;

type ThreadState = extern "C" fn() -> *mut c_void;

fn own_state() -> Option<*mut c_void> {
    // SAFETY: this is its type in CPython, and it needs no lock.
    static STATE: LazyLock<Option<ThreadState>> =
        LazyLock::new(|| unsafe { optional_function(c"PyGILState_GetThisThreadState") });
    STATE.map(|state| state()).filter(|state| !state.is_null())
}

/// Whether Python runs on this thread. Any other must not wait for Python's lock, whose owner may be waiting for it.
pub fn runs_on_this_thread() -> bool {
    own_state().is_some()
}

/// `PyGILState_Check` would not do: it says yes to every thread once a subinterpreter has been made.
fn holds_lock() -> bool {
    // SAFETY: this is its type in CPython, under either name, and it needs no lock.
    static CURRENT: LazyLock<Option<ThreadState>> = LazyLock::new(|| unsafe {
        optional_function(c"PyThreadState_GetUnchecked").or_else(|| optional_function(c"_PyThreadState_UncheckedGet"))
    });
    CURRENT.is_some_and(|current| Some(current()) == own_state())
}

/// Runs `wait` without Python's lock, if this thread has it. Every wait goes through here, since what it waits for
/// may need that lock.
pub fn unlocked<T>(wait: impl FnOnce() -> T + Send) -> T {
    type Release = unsafe extern "C" fn() -> *mut c_void;
    type Take = unsafe extern "C" fn(*mut c_void);
    // SAFETY: these are their types in CPython.
    static FUNCTIONS: LazyLock<Option<(Release, Take)>> = LazyLock::new(|| unsafe {
        optional_function(c"PyEval_SaveThread").zip(optional_function(c"PyEval_RestoreThread"))
    });
    struct Released(*mut c_void, Take);
    impl Drop for Released {
        fn drop(&mut self) {
            // SAFETY: this is the state that this thread saved.
            unsafe { self.1(self.0) }
        }
    }
    // SAFETY: we hold the lock. `wait` is `Send`, so it has borrowed nothing that needs the lock.
    let _released = FUNCTIONS.filter(|_| holds_lock()).map(|(release, take)| Released(unsafe { release() }, take));
    wait()
}

/// The bytes of Python's small objects, which bypass malloc. `None` unless this thread holds Python's lock.
pub fn object_bytes() -> Option<u64> {
    type PrintBlocks = unsafe extern "C" fn(*mut libc::FILE) -> c_int;
    type PrintFreeLists = unsafe extern "C" fn(*mut libc::FILE);
    // SAFETY: these are their types in CPython, where they are behind sys._debugmallocstats(). 3.13 hides the second.
    static PRINT: LazyLock<(Option<PrintBlocks>, Option<PrintFreeLists>)> = LazyLock::new(|| unsafe {
        (optional_function(c"_PyObject_DebugMallocStats"), optional_function(c"_PyObject_DebugTypeStats"))
    });
    let print_blocks = PRINT.0.filter(|_| holds_lock())?;
    let mut text = [0_u8; 16 << 10];
    // SAFETY: the stream writes within the buffer and is closed before that is read; we hold Python's lock.
    unsafe {
        let stream = libc::fmemopen(text.as_mut_ptr().cast(), text.len() - 1, c"w".as_ptr());
        if stream.is_null() {
            return None;
        }
        print_blocks(stream);
        if let Some(print_free_lists) = PRINT.1 {
            print_free_lists(stream);
        }
        libc::fclose(stream);
    }
    let text = CStr::from_bytes_until_nul(&text).ok()?.to_str().ok()?.replace(',', "");
    let line = text.lines().find(|line| line.contains("bytes in allocated blocks"))?;
    let allocated: u64 = line.split('=').nth(1)?.trim().parse().ok()?;
    Some(allocated.saturating_sub(text.lines().filter_map(dead_tuple_bytes).sum()))
}

/// Reads a line such as `73 free 1-sized PyTupleObjects * 32 bytes each = 2336`. Python keeps 2,000 dead tuples of each
/// length for reuse. A healthy job fills those lists for thousands of steps, and again after each full collection.
fn dead_tuple_bytes(line: &str) -> Option<u64> {
    const COLLECTOR_HEADER: u64 = 16;
    const ALIGNMENT: u64 = 16;
    let (count, size) = line.split_once("-sized PyTupleObjects *")?;
    let number = |text: &str| text.split_whitespace().next()?.parse::<u64>().ok();
    Some(number(count)? * (number(size)? + COLLECTOR_HEADER).next_multiple_of(ALIGNMENT))
}
