//! The engine, as the training loop and its operators share it.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use super::Engine;
use crate::observer::callbacks;
use crate::observer::calls::Call;
use crate::observer::mute::muted;
use crate::system::{process, python};

thread_local! {
    /// A destructor that the engine runs may call back into the watch.
    static IS_IN_ENGINE: Cell<bool> = const { Cell::new(false) };
}

pub struct SharedEngine {
    /// `None` once it has finished.
    engine: Mutex<Option<Engine>>,
    /// Somebody waits to finish it, which ends a pause.
    pub is_wanted: AtomicBool,
}

impl SharedEngine {
    pub fn new(engine: Engine) -> Self {
        Self { engine: Mutex::new(Some(engine)), is_wanted: AtomicBool::new(false) }
    }

    /// Runs `work` alone on the engine. Gives `None` in a forked child, on re-entry, or if it panics.
    pub fn with<T>(&self, work: impl FnOnce(&mut Option<Engine>) -> T) -> Option<T> {
        let lock = || loop {
            match self.engine.try_lock() {
                Some(engine) => break Some(engine),
                None => python::unlocked(|| drop(self.engine.lock())),
            }
        };
        enter(lock, work)
    }

    /// An operator never waits for the engine.
    pub fn answer(&self, call: Call) {
        let is_wanted = || self.is_wanted.load(Relaxed);
        enter(|| self.engine.try_lock(), |engine| engine.as_mut().map(|engine| engine.answer(call, &is_wanted)));
    }
}

fn enter<'a, T>(
    lock: impl FnOnce() -> Option<MutexGuard<'a, Option<Engine>>>,
    work: impl FnOnce(&mut Option<Engine>) -> T,
) -> Option<T> {
    if process::is_forked() || IS_IN_ENGINE.replace(true) {
        return None;
    }
    let result = lock().map(|mut engine| catch_unwind(AssertUnwindSafe(|| muted(|| work(&mut engine)))));
    IS_IN_ENGINE.set(false);
    result?.map_err(|_| callbacks::give_up()).ok()
}
