//! Writes our own lines to a stream that the program may be writing to as well.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use leaktop_protocol::text::printable;
use rustix::fs::{FileType, fstat};
use rustix::termios::tcgetwinsize;

/// Goes past Rust's lock on the stream, which a fork could inherit held. A stream that has closed is no error.
pub fn write_to(stream: impl AsFd, bytes: &[u8]) {
    let _ = stream.as_fd().try_clone_to_owned().and_then(|fd| File::from(fd).write_all(bytes));
}

/// Lines of ours, as they are written.
pub fn prefixed(lines: &[String]) -> String {
    lines.iter().map(|line| format!("leaktop: {}\n", printable(line))).collect()
}

/// One line of ours on stderr.
pub fn say(text: impl Into<String>) {
    write_to(io::stderr(), prefixed(&[text.into()]).as_bytes());
}

/// Lines of ours, which do not continue a line that the program has left unfinished, such as a progress bar.
pub fn say_on_fresh_line(stream: impl AsFd, lines: &[String]) {
    write_to(&stream, (fresh_line(stream.as_fd()) + &prefixed(lines)).as_bytes());
}

/// What ends the stream's last line, if it is unfinished.
pub fn fresh_line(stream: BorrowedFd) -> String {
    if stream.is_terminal()
        && let Ok(width @ 1..) = tcgetwinsize(stream).map(|size| size.ws_col)
    {
        // These wrap to the next line unless the cursor was at the start of one.
        return " ".repeat(width.into()) + "\r";
    }
    // What went into a pipe cannot be known.
    if ends_a_line(stream) == Some(true) { "" } else { "\n" }.to_owned()
}

fn ends_a_line(stream: BorrowedFd) -> Option<bool> {
    let stat = fstat(stream).ok().filter(|stat| FileType::from_raw_mode(stat.st_mode).is_file())?;
    let Some(last) = u64::try_from(stat.st_size).ok()?.checked_sub(1) else { return Some(true) };
    let mut byte = [0];
    // The stream itself is open only for writing.
    File::open(format!("/proc/self/fd/{}", stream.as_raw_fd())).ok()?.read_exact_at(&mut byte, last).ok()?;
    Some(byte == *b"\n")
}
