//! Points this process's stdout and stderr at the pane, by descriptor, so that C++ warnings go there too.

use std::io::{self, IsTerminal, PipeReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::stdio::{dup2_stderr, dup2_stdout};

use super::store::Output;
use super::stream::{Stream, Unlocked};

/// What a pipe holds.
const PIPE_BYTES: usize = 1 << 16;

/// While it lives, the process's output goes to the pane. Drop the screen first, then this, which gives the output back.
pub struct Capture {
    output: Output,
    real_stdout: OwnedFd,
    real_stderr: OwnedFd,
    taps: Vec<Arc<Tap>>,
}

impl Capture {
    /// Starts capturing. A stream that the user sent to a file or a pipe still gets its bytes at once.
    pub fn start(output: Output) -> io::Result<Self> {
        let real_stdout = Stream::Stdout.fd().try_clone_to_owned()?;
        let real_stderr = Stream::Stderr.fd().try_clone_to_owned()?;
        let both_on_screen = real_stdout.is_terminal() && real_stderr.is_terminal();
        let mut capture = Self { output, real_stdout, real_stderr, taps: Vec::new() };
        let stdout = capture.tap(Stream::Stdout)?;
        // One pipe keeps the two streams in the order in which they were written.
        let stderr = if both_on_screen { stdout.try_clone()? } else { capture.tap(Stream::Stderr)? };
        dup2_stdout(stdout)?;
        dup2_stderr(stderr)?;
        Ok(capture)
    }

    /// Gives back what has been held, and lets the output through while `work` runs. The screen must be away.
    pub fn let_through(&self, work: impl FnOnce()) {
        self.release();
        work();
        self.taps.iter().for_each(|tap| *tap.held.lock() = tap.real.is_terminal());
    }

    fn release(&self) {
        let mut held: Vec<_> = self.taps.iter().map(|tap| tap.held.lock()).collect();
        for (tap, held) in self.taps.iter().zip(&mut held) {
            tap.carry(**held, &mut vec![0; PIPE_BYTES]);
            **held = false;
        }
        self.output.give_back_to(self.real_stdout.as_fd(), self.real_stderr.as_fd());
    }

    /// Gives the end to write to of a pipe that a new thread drains.
    fn tap(&mut self, stream: Stream) -> io::Result<OwnedFd> {
        let (pipe, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&pipe, true)?;
        let real = stream.fd().try_clone_to_owned()?;
        let held = Mutex::new(real.is_terminal());
        let tap = Arc::new(Tap { stream, pipe, real, held, output: self.output.clone() });
        self.taps.push(Arc::clone(&tap));
        thread::Builder::new().name("leaktop-output".into()).spawn(move || tap.pump())?;
        Ok(writer.into())
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        // In this order nothing overtakes the held output.
        self.release();
        let _ = dup2_stdout(&self.real_stdout);
        let _ = dup2_stderr(&self.real_stderr);
        self.release();
    }
}

struct Tap {
    stream: Stream,
    pipe: PipeReader,
    real: OwnedFd,
    /// Whether bytes wait for the screen to close. Locked from each read to its delivery, which keeps their order.
    held: Mutex<bool>,
    output: Output,
}

impl Tap {
    /// Runs until the last writer is gone. Children that inherited the pipe may outlive the capture.
    fn pump(&self) {
        let mut buffer = vec![0; PIPE_BYTES];
        loop {
            let _ = poll(&mut [PollFd::new(&self.pipe, PollFlags::IN)], None);
            let held = self.held.lock();
            let open = self.carry(*held, &mut buffer);
            // A flood must not keep the lock from the drop of the capture.
            parking_lot::MutexGuard::unlock_fair(held);
            if !open {
                return;
            }
        }
    }

    /// Moves what is in the pipe now, and says whether more may come.
    fn carry(&self, held: bool, buffer: &mut [u8]) -> bool {
        match (&self.pipe).read(buffer) {
            Ok(0) => return false,
            Ok(length) if held => self.output.push(self.stream, &buffer[..length]),
            Ok(length) => {
                self.output.show(self.stream, &buffer[..length]);
                let _ = Unlocked(self.real.as_fd()).write_all(&buffer[..length]);
            }
            Err(error) => return matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted),
        }
        true
    }
}
