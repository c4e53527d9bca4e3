//! Puts off the program's signal handlers during our own garbage collection.
//!
//! Python would run a handler inside the next finalizer, and drop what it raises. Blocking the signals would not do,
//! since any other thread could take them.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use super::signals::action;

/// Those with which users, schedulers and timers interrupt a program.
const DEFERRED: [c_int; 8] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGTERM,
    libc::SIGXCPU,
];

/// One bit for each signal.
static ARRIVED: AtomicU32 = AtomicU32::new(0);

extern "C" fn note(signal: c_int) {
    ARRIVED.fetch_or(1 << signal, SeqCst);
}

fn set_action(signal: c_int, action: &libc::sigaction) {
    // SAFETY: the handler is the program's own, or `note`, which only stores to an atomic.
    unsafe { libc::sigaction(signal, action, ptr::null_mut()) };
}

/// Runs `work`, and then the handlers of the signals that arrived meanwhile. One thread at a time may call it.
pub fn with_handlers_deferred<T>(work: impl FnOnce() -> T) -> T {
    let ours = note as extern "C" fn(c_int) as libc::sighandler_t;
    // A handler that asks who sent the signal is not Python's, and could not be told later.
    let is_deferrable = |action: &libc::sigaction| {
        ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction) && action.sa_flags & libc::SA_SIGINFO == 0
    };
    let saved: Vec<_> = DEFERRED
        .into_iter()
        .map(|signal| (signal, action(signal)))
        .filter(|(_, action)| is_deferrable(action))
        .collect();
    saved.iter().for_each(|&(signal, theirs)| set_action(signal, &libc::sigaction { sa_sigaction: ours, ..theirs }));
    let result = work();
    saved
        .iter()
        .filter(|&&(signal, _)| action(signal).sa_sigaction == ours)
        .for_each(|(signal, theirs)| set_action(*signal, theirs));
    let arrived = ARRIVED.swap(0, SeqCst);
    for signal in DEFERRED.into_iter().filter(|signal| arrived & 1 << signal != 0) {
        // SAFETY: raising a signal has no preconditions.
        unsafe { libc::raise(signal) };
    }
    result
}
