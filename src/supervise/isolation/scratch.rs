//! The folder that holds what the views write, and its removal.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::fs::{FlockOperation, flock};
use rustix::process::geteuid;

use crate::options::variable;

/// The processes of a view have the scratch folder in this variable.
pub const MARKER: &str = "LEAKTOP_VIEW";
const PREFIX: &str = "leaktop-views-";
/// A file that is locked for as long as the folder is in use.
const LOCK: &str = "lock";

/// A shell that removes the folder `$1`, also if the viewer is killed. It starts when its input ends. A background
/// upload may still need its files, so it waits while any process has the folder's name `$2` among its variables or
/// mounts. It closes its output when the viewer need wait no longer. Overlayfs leaves folders that have no permissions.
const CLEANER: &str = r#"trap '' HUP INT TERM USR1 USR2 ALRM XCPU; exec 3<&2 2>/dev/null; read -r _
while grep -qsF "$2" /proc/[0-9]*/environ /proc/[0-9]*/mountinfo; do exec >/dev/null; sleep 1; done
chmod -R u+rwX "$1"; rm -rf "$1""#;

/// Where the folder may go, the best first. `/tmp` is often kept in memory, and checkpoints are large.
pub fn parents() -> Vec<PathBuf> {
    let usual = ["/var/tmp", "/tmp", "/dev/shm"].map(PathBuf::from);
    variable("TMPDIR").map(PathBuf::from).into_iter().chain(usual).filter_map(|it| it.canonicalize().ok()).collect()
}

pub struct Scratch {
    path: PathBuf,
    cleaner: Child,
}

impl Scratch {
    pub fn create(parent: &Path) -> io::Result<Self> {
        remove_abandoned(parent);
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent)?;
        // The lock gets its name only once it is held, so that nobody takes a new folder for an abandoned one.
        let lock = tempfile::NamedTempFile::new_in(&folder)?;
        let _ = flock(&lock, FlockOperation::NonBlockingLockExclusive);
        let scratch = Self::own(folder.path().to_owned(), lock.persist(folder.path().join(LOCK))?)?;
        let _ = folder.keep();
        Ok(scratch)
    }

    fn own(path: PathBuf, lock: File) -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", CLEANER, "leaktop-cleaner"]).arg(&path).args(path.file_name()).current_dir("/");
        shell.env_clear().envs(variable("PATH").map(|folders| ("PATH", folders)));
        let cleaner = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(lock).process_group(0).spawn()?;
        Ok(Self { path, cleaner })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        drop(self.cleaner.stdin.take());
        let _ = self.cleaner.stdout.take().map(|mut output| output.read_to_end(&mut Vec::new()));
        let _ = self.cleaner.try_wait();
    }
}

/// Removes the folders whose cleaner was killed too, as a scheduler kills every process of a job.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == geteuid().as_raw())
            && let Ok(lock) = File::options().write(true).open(entry.path().join(LOCK))
            && flock(&lock, FlockOperation::NonBlockingLockExclusive).is_ok()
        {
            drop(Scratch::own(entry.path(), lock));
        }
    }
}
