//! Hooks on the life of the process: fork and exit.

use std::ffi::{CString, c_int, c_void};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

static FORKED: AtomicBool = AtomicBool::new(false);
static EXIT_HOOKS: Mutex<Vec<fn(u8)>> = Mutex::new(Vec::new());

/// Whether this process is a fork of one that was being watched. Locks may have been held at the fork, so it must touch none.
pub fn is_forked() -> bool {
    FORKED.load(Ordering::Relaxed)
}

pub fn notice_forks() {
    extern "C" fn in_child() {
        FORKED.store(true, Ordering::Relaxed);
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the handler only stores to an atomic, which is allowed in a forked child.
    REGISTERED.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

/// Runs `hook` with the exit code at `process::exit` or the return of `main`, but not in a forked child.
pub fn at_exit(hook: fn(u8)) {
    // SAFETY: this is glibc's signature. Unlike `atexit`, it gives the handler the status.
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn run_hooks(status: c_int, _: *mut c_void) {
        if !is_forked() {
            let hooks = std::mem::take(&mut *EXIT_HOOKS.lock());
            // The parent sees only the low byte.
            hooks.into_iter().for_each(|hook| drop(std::panic::catch_unwind(|| hook(status as u8))));
        }
    }
    notice_forks();
    EXIT_HOOKS.lock().push(hook);
    // SAFETY: the handler does not unwind or read its argument, and this library is never unloaded.
    unsafe { on_exit(run_hooks, std::ptr::null_mut()) };
}

/// Renames the calling thread. The kernel keeps 15 bytes.
pub fn name_thread(name: &str) {
    if let Ok(name) = CString::new(name) {
        // SAFETY: the kernel copies the string, which ends in a zero.
        unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
    }
}
