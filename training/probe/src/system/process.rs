//! Hooks on the life of the process: fork, exit, and the death of its parent.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

static FORKED: AtomicBool = AtomicBool::new(false);
static EXIT_HOOKS: Mutex<Vec<fn()>> = Mutex::new(Vec::new());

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

/// Runs `hook` at `process::exit` or the return of `main`, but not in a forked child.
pub fn at_exit(hook: fn()) {
    extern "C" fn run_hooks() {
        if !is_forked() {
            let hooks = std::mem::take(&mut *EXIT_HOOKS.lock());
            hooks.into_iter().for_each(|hook| drop(std::panic::catch_unwind(hook)));
        }
    }
    notice_forks();
    EXIT_HOOKS.lock().push(hook);
    // SAFETY: the handler does not unwind, and this library is never unloaded.
    unsafe { libc::atexit(run_hooks) };
}

/// Has the kernel kill the child when the thread that spawns it ends.
pub fn die_with_parent(command: &mut Command) {
    // SAFETY: prctl is one system call, which is allowed between fork and exec.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        });
    }
}
