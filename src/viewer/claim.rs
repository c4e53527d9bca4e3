//! Keeps two runs, on one machine or on several, from writing the same file.
//!
//! A run holds a lock on each of its files. Whoever finds a name locked takes the next free one, as `report.2.json`.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use crate::rank::own_file;

/// An open file that no other run will write for as long as this lives.
pub struct Claim(File);

impl Claim {
    /// `None` if another run has the file. On a file system that has no locks, it always succeeds.
    pub fn of(file: File) -> Option<Self> {
        let is_taken = matches!(set_lock(&file, libc::F_WRLCK), Err(Errno::EAGAIN | Errno::EACCES));
        (!is_taken).then(|| Self(file))
    }

    /// Claims the first name from `wanted` on that no other run has and that `is_usable`. It makes the file if need be.
    pub fn first_free(wanted: &Path, is_usable: impl Fn(&Path) -> bool) -> io::Result<(PathBuf, Self)> {
        let mut number = 1;
        loop {
            let path = if number == 1 { wanted.to_owned() } else { own_file(wanted, &number.to_string()) };
            if is_usable(&path) {
                match Self::of(File::options().append(true).create(true).open(&path)?) {
                    Some(claim) if claim.is_at(&path) => return Ok((path, claim)),
                    // Its owner has put a new file in its place meanwhile.
                    Some(_) => continue,
                    None => {}
                }
            }
            number += 1;
        }
    }

    /// Whether a run is writing this file now.
    pub fn is_taken(path: &Path) -> bool {
        let mut lock = lock(libc::F_WRLCK);
        let is_asked = File::open(path).is_ok_and(|file| fcntl(&file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok());
        is_asked && i32::from(lock.l_type) != libc::F_UNLCK
    }

    pub fn is_at(&self, path: &Path) -> bool {
        let identity = |found: fs::Metadata| (found.dev(), found.ino());
        fs::metadata(path)
            .map(identity)
            .is_ok_and(|named| self.0.metadata().map(identity).is_ok_and(|own| own == named))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // Forked workers hold copies of the descriptor, so closing it would not release the lock.
        let _ = set_lock(&self.0, libc::F_UNLCK);
    }
}

/// It covers one byte far beyond the end, since on a Windows share a lock keeps readers from the bytes that it covers.
fn lock(kind: i32) -> libc::flock {
    libc::flock { l_type: kind as i16, l_whence: libc::SEEK_SET as i16, l_start: 1 << 62, l_len: 1, l_pid: 0 }
}

fn set_lock(file: &File, kind: i32) -> Result<(), Errno> {
    fcntl(file, FcntlArg::F_OFD_SETLK(&lock(kind))).map(drop)
}
