//! A byte-exact copy of the output, kept in a file so that a flood costs no memory.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};

use leaktop_protocol::text;

use super::stream::Stream;

/// Pieces of output in order, each after a header of its stream and its length.
#[derive(Default)]
pub(super) struct Spill {
    file: Option<File>,
    /// Why the file stopped taking pieces, and the bytes lost since.
    failure: Option<(io::Error, u64)>,
}

impl Spill {
    pub(super) fn keep(&mut self, stream: Stream, bytes: &[u8]) {
        if let Some((_, lost)) = &mut self.failure {
            *lost += bytes.len() as u64;
        } else if let Err(error) = self.append(stream, bytes) {
            self.failure = Some((error, bytes.len() as u64));
        }
    }

    fn append(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        let header = (bytes.len() as u64) << 1 | u64::from(stream == Stream::Stderr);
        file.write_all(&header.to_le_bytes())?;
        file.write_all(bytes)
    }

    /// Writes out what was kept, and forgets it. A stream that is closed loses only its own pieces.
    pub(super) fn drain<W: Write>(&mut self, stdout: &mut W, stderr: &mut W) {
        if let Some(mut file) = self.file.take()
            && file.rewind().is_ok()
        {
            let mut reader = BufReader::new(file);
            let mut header = [0; 8];
            while reader.read_exact(&mut header).is_ok() {
                let header = u64::from_le_bytes(header);
                let mut piece = reader.by_ref().take(header >> 1);
                let destination = if header & 1 == 0 { &mut *stdout } else { &mut *stderr };
                if io::copy(&mut piece, destination).is_err() && io::copy(&mut piece, &mut io::sink()).is_err() {
                    break;
                }
            }
        }
        if let Some((error, lost)) = self.failure.take() {
            let lost = text::bytes(lost);
            let _ = writeln!(
                stderr,
                "leaktop: the last {lost} of the program's output could not be kept ({error}); \
                 point TMPDIR at a disk with room, or use --headless"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_stream_gets_its_own_bytes_back_once() {
        let mut spill = Spill::default();
        spill.keep(Stream::Stdout, b"a\xff\r");
        spill.keep(Stream::Stderr, b"\x1b[31mwarning\n");
        spill.keep(Stream::Stdout, &[b'x'; 100_000]);
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        spill.drain(&mut stdout, &mut stderr);
        spill.drain(&mut stdout, &mut stderr);
        assert_eq!(stdout, [b"a\xff\r".as_slice(), &[b'x'; 100_000]].concat());
        assert_eq!(stderr, b"\x1b[31mwarning\n");
    }

    #[test]
    fn a_full_disk_is_reported_with_the_bytes_lost() {
        let full = File::options().write(true).open("/dev/full").unwrap();
        let mut spill = Spill { file: Some(full), failure: None };
        spill.keep(Stream::Stdout, b"abc");
        spill.keep(Stream::Stdout, b"de");
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        spill.drain(&mut stdout, &mut stderr);
        assert!(String::from_utf8(stderr).unwrap().contains("the last 5 B of the program's output"));
    }
}
