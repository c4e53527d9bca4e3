//! Keeps the program's signals off our threads, and delays fatal ones until the report is written and the terminal restored.
//!
//! signal-hook cannot serve a guest: it never gives a signal back, and its handlers go on in a forked child.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::{io, mem, process, ptr};

const FATAL: [c_int; 3] = [libc::SIGHUP, libc::SIGINT, libc::SIGTERM];
/// These go to the thread that caused them, and blocking them would hide a crash from the program's handler.
const FAULTS: [c_int; 6] = [libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSEGV, libc::SIGSYS, libc::SIGTRAP];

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

pub(super) fn action(signal: c_int) -> libc::sigaction {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}

fn handler(signal: c_int) -> libc::sighandler_t {
    action(signal).sa_sigaction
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
    // SAFETY: zeros are a valid `sigset_t`, and all these calls are async-signal-safe.
    unsafe {
        let mut only: libc::sigset_t = mem::zeroed();
        libc::sigaddset(&mut only, signal);
        // Our own threads block it.
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, ptr::null_mut());
        libc::raise(signal);
    }
}

/// Runs `work` with asynchronous signals blocked in this thread. The threads and processes that it starts keep them blocked.
pub fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(libc::sigset_t);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the set is the one that `pthread_sigmask` gave.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
        }
    }
    // SAFETY: zeros are a valid `sigset_t`, and the calls write only to these two.
    let _restore = unsafe {
        let (mut blocked, mut before): (libc::sigset_t, libc::sigset_t) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut blocked);
        FAULTS.into_iter().for_each(|fault| _ = libc::sigdelset(&mut blocked, fault));
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        Restore(before)
    };
    work()
}

/// Starts a thread called `leaktop-NAME` that takes none of the program's signals, which it may await with `sigwait`.
///
/// A process that the thread starts inherits the blocked signals.
pub fn spawn_thread<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    with_signals_blocked(|| thread::Builder::new().name(format!("leaktop-{name}")).spawn(work))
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

#[cfg(test)]
mod tests {
    use super::*;

    fn is_blocked(signal: c_int) -> bool {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:")).unwrap();
        u64::from_str_radix(mask.trim(), 16).unwrap() >> (signal - 1) & 1 == 1
    }

    #[test]
    fn our_threads_take_only_their_own_faults_and_the_caller_keeps_its_mask() {
        let blocked = || [libc::SIGTERM, libc::SIGUSR1, libc::SIGSEGV].map(is_blocked);
        let before = blocked();
        assert_eq!(spawn_thread("test", blocked).unwrap().join().unwrap(), [true, true, false]);
        assert_eq!(blocked(), before);
    }
}
