//! Keeps the program's output while the screen is up.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use parking_lot::Mutex;

use super::pane::Pane;
use super::spill::Spill;
use super::stream::{Stream, Unlocked};

/// The program's output. Clones share it. Its last lines are kept in memory and all of it in a temporary file.
#[derive(Clone, Default)]
pub struct Output {
    pane: Arc<Mutex<Pane>>,
    spill: Arc<Mutex<Spill>>,
}

impl Output {
    /// Takes in whatever the program wrote, in pieces of any size and encoding.
    pub fn push(&self, stream: Stream, bytes: &[u8]) {
        self.spill.lock().keep(stream, bytes);
        self.show(stream, bytes);
    }

    /// Shows output that has reached its destination already, and so is not given back.
    pub fn show(&self, stream: Stream, bytes: &[u8]) {
        self.pane.lock().feed(stream, bytes);
    }

    /// The heap that the pane takes.
    pub fn heap_bytes(&self) -> usize {
        self.pane.lock().heap_bytes()
    }

    /// Writes everything pushed since the last call, unchanged, to this process's stdout and stderr.
    pub fn give_back(&self) {
        self.give_back_to(Stream::Stdout.fd(), Stream::Stderr.fd());
    }

    pub(super) fn give_back_to(&self, stdout: BorrowedFd, stderr: BorrowedFd) {
        self.spill.lock().drain(&mut Unlocked(stdout), &mut Unlocked(stderr));
    }

    /// Changes whenever the pane does.
    pub(crate) fn revision(&self) -> u64 {
        self.pane.lock().revision()
    }

    /// Up to `count` of the last lines, oldest first.
    pub(crate) fn tail(&self, count: usize) -> Vec<String> {
        self.pane.lock().tail(count)
    }
}
