//! The terminal's keyboard and modes: taking them, reading keys, and handing them back.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Signal, getpgrp, kill_current_process_group};
use rustix::termios::{
    InputModes, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios, tcgetattr, tcgetpgrp, tcsetattr,
};

/// With these off, each key arrives as it is typed, unseen, and raises no signal.
const LINE_MODES: LocalModes =
    LocalModes::ICANON.union(LocalModes::ECHO).union(LocalModes::ISIG).union(LocalModes::IEXTEN);

/// What came of asking for the keyboard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// Another job has the terminal.
    Background,
    /// It was ours already.
    Kept,
    /// It has just become ours.
    Taken,
}

/// The user's terminal. Dropping it restores its modes.
pub struct Tty {
    file: File,
    /// Does not block, since a thread of the program may take a key between our poll and our read.
    keys: File,
    /// The modes to put back. `Some` while the keyboard is ours.
    saved: Option<Termios>,
}

impl Tty {
    /// Opens it, and changes nothing yet.
    pub fn open() -> io::Result<Self> {
        let file = File::options().read(true).write(true).open("/dev/tty").or_else(|error| {
            let (stderr, stdout) = (io::stderr(), io::stdout());
            let fd = [stderr.as_fd(), stdout.as_fd()].into_iter().find(IsTerminal::is_terminal).ok_or(error)?;
            fd.try_clone_to_owned().map(File::from)
        })?;
        let keys = rustix::fs::open("/dev/tty", OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
        let keys = keys.map(File::from).or_else(|_| file.try_clone())?;
        Ok(Self { file, keys, saved: None })
    }

    /// For writing, and for asking the terminal about itself.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Whether another job has the terminal.
    pub fn is_in_background(&self) -> bool {
        tcgetpgrp(&self.file).is_ok_and(|foreground| foreground != getpgrp())
    }

    /// Takes the keyboard if it is not ours, as after `fg`.
    pub fn claim(&mut self) -> io::Result<Claim> {
        if self.is_in_background() {
            return Ok(Claim::Background);
        }
        let mut modes = tcgetattr(&self.file)?;
        if self.saved.is_some() && !modes.local_modes.contains(LocalModes::ICANON) {
            return Ok(Claim::Kept);
        }
        self.saved.get_or_insert_with(|| modes.clone());
        // Line ends stay translated: a program may copy these modes for a prompt of its own.
        modes.local_modes.remove(LINE_MODES);
        modes.input_modes.remove(InputModes::IXON);
        modes.special_codes[SpecialCodeIndex::VMIN] = 1;
        modes.special_codes[SpecialCodeIndex::VTIME] = 0;
        tcsetattr(&self.file, OptionalActions::Now, &modes)?;
        Ok(Claim::Taken)
    }

    /// The modes that the terminal had before the keyboard became ours, while it is.
    pub fn saved_modes(&self) -> Option<&Termios> {
        self.saved.as_ref()
    }

    /// Whether these modes are those of [`claim`](Self::claim), or were made from them.
    pub fn are_our_modes(modes: &Termios) -> bool {
        !modes.local_modes.intersects(LINE_MODES) && modes.output_modes.contains(OutputModes::OPOST)
    }

    /// Puts the modes back, unless another job has taken the terminal meanwhile.
    pub fn release(&mut self) {
        if let Some(modes) = self.saved.take().filter(|_| !self.is_in_background()) {
            let _ = tcsetattr(&self.file, OptionalActions::Now, &modes);
        }
    }

    /// Does what Ctrl-Z does when the keyboard is not ours.
    pub fn suspend(&mut self) {
        self.release();
        let _ = kill_current_process_group(Signal::TSTP);
        // Another thread may take the signal, and this one must not claim the terminal before the stop.
        thread::sleep(Duration::from_millis(300));
    }

    /// Waits for the bytes of some keys. An error means that the terminal is gone.
    pub fn read(&self, timeout: Duration) -> io::Result<Vec<u8>> {
        let mut bytes = [0; 4096];
        let timeout = Timespec::try_from(timeout).ok();
        let read = match poll(&mut [PollFd::new(&self.keys, PollFlags::IN)], timeout.as_ref()) {
            Ok(0) => return Ok(Vec::new()),
            ready => ready.and_then(|_| rustix::io::read(&self.keys, &mut bytes)),
        };
        match read {
            Ok(0) => Err(Errno::IO.into()),
            Ok(length) => Ok(bytes[..length].to_vec()),
            Err(Errno::INTR | Errno::AGAIN) => Ok(Vec::new()),
            Err(error) => Err(error.into()),
        }
    }
}

impl Drop for Tty {
    fn drop(&mut self) {
        self.release();
    }
}
