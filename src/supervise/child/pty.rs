//! The terminal that a child gets in place of the real one, which the screen has.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, InputModes, OptionalActions, OutputModes, SpecialCodeIndex};

pub struct Pty {
    /// Reading it gives what the program prints, and writing to it types.
    pub ours: File,
    /// Where the program's end is.
    pub path: PathBuf,
}

impl Pty {
    /// Also gives the program's end. It has the size of the real terminal, and passes output unchanged.
    pub fn open() -> io::Result<(Self, OwnedFd)> {
        let ours = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        pty::grantpt(&ours)?;
        pty::unlockpt(&ours)?;
        let path = PathBuf::from(std::ffi::OsString::from_vec(pty::ptsname(&ours, Vec::new())?.into_bytes()));
        let theirs = rustix::fs::open(&path, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
        let (mut modes, real) = (termios::tcgetattr(&theirs)?, termios::tcgetattr(io::stderr())?);
        modes.output_modes.remove(OutputModes::OPOST);
        // Backspace erases what it does on the real terminal.
        modes.input_modes |= real.input_modes & InputModes::IUTF8;
        modes.special_codes[SpecialCodeIndex::VERASE] = real.special_codes[SpecialCodeIndex::VERASE];
        termios::tcsetattr(&theirs, OptionalActions::Now, &modes)?;
        let pty = Self { ours: ours.into(), path };
        pty.copy_size();
        Ok((pty, theirs))
    }

    pub fn copy_size(&self) {
        let _ = termios::tcgetwinsize(io::stderr()).and_then(|size| termios::tcsetwinsize(&self.ours, size));
    }
}
