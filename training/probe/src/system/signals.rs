//! Delays fatal signals until the monitor has written its report and restored the terminal.
//!
//! signal-hook cannot serve a guest: it never gives a signal back, and its handlers go on in a forked child.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::SeqCst};
use std::{mem, process, ptr};

const FATAL: [c_int; 3] = [libc::SIGHUP, libc::SIGINT, libc::SIGTERM];

static ARRIVED: AtomicI32 = AtomicI32::new(0);
/// The process that holds the signals. A forked child can get one before any fork handler has run.
static HOLDER: AtomicU32 = AtomicU32::new(0);

extern "C" fn note(signal: c_int) {
    if !is_ours(signal) {
        // The program has installed a handler since, which chains to this one. The signal is the program's.
    } else if process::id() != HOLDER.load(SeqCst) {
        deliver(signal);
    } else {
        ARRIVED.store(signal, SeqCst);
    }
}

fn handler(signal: c_int) -> libc::sighandler_t {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction
    }
}

fn ours() -> libc::sighandler_t {
    note as extern "C" fn(c_int) as libc::sighandler_t
}

fn is_ours(signal: c_int) -> bool {
    handler(signal) == ours()
}

fn install(signal: c_int, handler: libc::sighandler_t) {
    // SAFETY: the handler is the default or `note`, which makes only async-signal-safe calls.
    unsafe { libc::signal(signal, handler) };
}

fn deliver(signal: c_int) {
    install(signal, libc::SIG_DFL);
    // SAFETY: raising a signal has no preconditions.
    unsafe { libc::raise(signal) };
}

/// Whether the process ignores a signal, as it does SIGHUP under `nohup`.
pub fn is_signal_ignored(signal: c_int) -> bool {
    handler(signal) == libc::SIG_IGN
}

/// Holds back SIGHUP, SIGINT and SIGTERM, unless the program handles or ignores them itself.
pub struct HeldSignals(());

impl HeldSignals {
    /// Starts holding them.
    pub fn hold() -> Self {
        HOLDER.store(process::id(), SeqCst);
        FATAL.into_iter().filter(|&signal| handler(signal) == libc::SIG_DFL).for_each(|signal| install(signal, ours()));
        Self(())
    }

    /// The signal that is being held, if one has arrived.
    pub fn arrived(&self) -> Option<c_int> {
        Some(ARRIVED.load(SeqCst)).filter(|&signal| signal != 0)
    }

    /// Gives the signals back. If one has arrived, the process dies of it now.
    pub fn release(&self) {
        FATAL.into_iter().filter(|&signal| is_ours(signal)).for_each(|signal| install(signal, libc::SIG_DFL));
        if let Some(signal) = self.arrived() {
            deliver(signal);
        }
    }
}
