//! Names that the program gives to parts of its step.

use std::cell::{Cell, RefCell};
use std::hash::BuildHasher;
use std::marker::PhantomData;

use rustc_hash::FxBuildHasher;

thread_local! {
    static OPEN: RefCell<Vec<(u64, String)>> = const { RefCell::new(Vec::new()) };
    static OPENED: Cell<u64> = const { Cell::new(0) };
    /// A hash of the open scopes' names, which is all that most operators need.
    static FINGERPRINT: Cell<u64> = const { Cell::new(0) };
}

/// Names the operators that this thread runs until it is dropped.
#[must_use = "the scope ends when this is dropped"]
#[derive(Debug)]
pub struct Scope {
    serial: u64,
    same_thread: PhantomData<*const ()>,
}

fn change(change: impl FnOnce(&mut Vec<(u64, String)>)) {
    // This fails only while the thread is ending.
    let _ = OPEN.try_with(|open| {
        let mut open = open.borrow_mut();
        change(&mut open);
        FINGERPRINT.set(open.iter().fold(0, |hash, (_, name)| FxBuildHasher.hash_one((hash, name))));
    });
}

impl Scope {
    pub(crate) fn open(name: &str) -> Self {
        let serial = OPENED.replace(OPENED.get() + 1);
        change(|open| open.push((serial, name.to_owned())));
        Self { serial, same_thread: PhantomData }
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        change(|open| open.retain(|scope| scope.0 != self.serial));
    }
}

pub fn fingerprint() -> u64 {
    FINGERPRINT.get()
}

pub fn names() -> Vec<String> {
    OPEN.try_with(|open| open.borrow().iter().map(|scope| scope.1.clone()).collect()).unwrap_or_default()
}
