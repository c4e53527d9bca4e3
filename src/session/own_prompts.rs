//! Makes way for a program that reads the terminal while the screen is a thread of its own process.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Instant;

use leaktop_tui::{Asking, Capture, Prompts, Tty};
use rustix::fs::inotify;

use crate::prompt::{Detector, TICK, Wait, announce, is_being_read};
use crate::viewer::Viewer;

/// Its modes are the screen's, so only a blocked read tells of a prompt.
const TERMINALS: [&str; 2] = ["/dev/tty", "/proc/self/fd/0"];

pub struct OwnPrompts<'a> {
    capture: &'a Capture,
    viewer: &'a Viewer,
    detector: Detector,
    terminals: &'static [&'static str],
}

impl<'a> OwnPrompts<'a> {
    pub fn new(capture: &'a Capture, viewer: &'a Viewer) -> Self {
        // Opening a pipe or a file again could disturb its reader.
        let terminals = &TERMINALS[..1 + usize::from(rustix::termios::isatty(rustix::stdio::stdin()))];
        Self { capture, viewer, detector: Detector::new(viewer.progress(), Instant::now()), terminals }
    }

    fn look(&mut self) {
        let is_read = self.terminals.iter().any(|terminal| is_being_read(Path::new(terminal)));
        self.detector.observe(is_read.then_some(Wait::Read), self.viewer.progress(), Instant::now());
    }

    /// Becomes readable when the program has read something. The keys go straight to it, so we see none.
    fn watch_reads(&self) -> Option<OwnedFd> {
        let reads = inotify::init(inotify::CreateFlags::NONBLOCK | inotify::CreateFlags::CLOEXEC).ok()?;
        self.terminals.iter().for_each(|&path| _ = inotify::add_watch(&reads, path, inotify::WatchFlags::ACCESS));
        Some(reads)
    }
}

impl Prompts for OwnPrompts<'_> {
    fn asking(&mut self) -> Asking {
        self.look();
        self.detector.asking()
    }

    fn answer(&mut self, tty: &mut Tty, mut awaits_line: bool) {
        let reads = self.watch_reads();
        announce(tty, awaits_line);
        self.capture.let_through(|| {
            while !self.viewer.interrupt.load(Relaxed) && !self.viewer.progress().is_done {
                thread::sleep(TICK);
                let has_read = reads.as_ref().is_some_and(|reads| rustix::io::read(reads, &mut [0; 1024]).is_ok());
                if has_read {
                    self.detector.note_input(Instant::now());
                }
                // A line that the program leaves unread also ends the user's turn.
                awaits_line &= !has_read && rustix::io::ioctl_fionread(tty.file()) == Ok(0);
                self.look();
                if !awaits_line && self.detector.has_gone_on() {
                    return;
                }
            }
        });
    }
}
