//! Keeps a thread's operators from the observer.

use std::cell::Cell;

thread_local! {
    static IS_MUTED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work` with this thread's operators unobserved: they are the monitor's own, or a destructor's.
pub fn muted<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_MUTED.set(self.0);
        }
    }
    let _restore = Restore(IS_MUTED.replace(true));
    work()
}

pub fn is_muted() -> bool {
    IS_MUTED.get()
}
