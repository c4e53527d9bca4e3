//! The user's private folder, which has a socket for each of their watched jobs.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use procfs::process::Process;
use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;

use crate::error::Error;
use crate::options::variable;

const CHOICE: &str = "LEAKTOP_RUNTIME_DIR";

#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

impl Folder {
    /// Not under `TMPDIR` or `XDG_RUNTIME_DIR`, in which a batch job and a login differ.
    pub fn of_user() -> Result<Self, Error> {
        Self::at(variable(CHOICE).map_or_else(|| format!("/tmp/leaktop-{}", geteuid().as_raw()).into(), PathBuf::from))
    }

    /// Makes it if need be, and checks that nobody else can enter it.
    pub fn at(path: PathBuf) -> Result<Self, Error> {
        let refuse = |why: String| {
            let cure = format!("set {CHOICE} to a private folder, both for the job and for leaktop attach");
            Error::System(format!("cannot keep sockets in {}: {why}; {cure}", path.display()))
        };
        let made = DirBuilder::new().mode(0o700).create(&path);
        let found = fs::symlink_metadata(&path).map_err(|error| refuse(made.err().unwrap_or(error).to_string()))?;
        if !found.is_dir() || found.uid() != geteuid().as_raw() || found.mode() & 0o077 != 0 {
            return Err(refuse("it is not a folder that you own and that only you can enter".to_owned()));
        }
        std::path::absolute(&path).map(Self).map_err(|error| refuse(error.to_string()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    fn socket(&self, pid: i32) -> PathBuf {
        self.0.join(format!("{pid}.sock"))
    }

    /// Opens this process's socket, and gives its path.
    pub fn listen(&self) -> io::Result<(UnixListener, PathBuf)> {
        let path = self.socket(std::process::id().cast_signed());
        let _ = fs::remove_file(&path);
        let listener = UnixListener::bind(&path)?;
        listener.set_nonblocking(true)?;
        Ok((listener, path))
    }

    pub fn connect(&self, pid: i32) -> io::Result<UnixStream> {
        let socket = UnixStream::connect(self.socket(pid))?;
        if is_own(&socket) { Ok(socket) } else { Err(io::Error::other("another user listens there")) }
    }

    /// The processes that have a socket here. It clears away what killed ones have left.
    pub fn owners(&self) -> Vec<i32> {
        let pid = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_suffix(".sock")?.parse().ok();
        let is_listening = |&pid: &i32| {
            // A process that has since been given the same number knows nothing of the socket.
            let sockets = Process::new(pid).and_then(|process| process.unix()).unwrap_or_default();
            let is_open = sockets.iter().any(|socket| socket.path == Some(self.socket(pid)));
            if !is_open && UnixStream::connect(self.socket(pid)).is_err() {
                let _ = fs::remove_file(self.socket(pid));
            }
            is_open
        };
        fs::read_dir(&self.0).into_iter().flatten().flatten().filter_map(pid).filter(is_listening).collect()
    }
}

/// Whether the other end is this user's.
pub fn is_own(socket: &UnixStream) -> bool {
    socket_peercred(socket).is_ok_and(|peer| peer.uid == geteuid())
}
