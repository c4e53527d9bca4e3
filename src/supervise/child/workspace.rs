//! The temporary folder of `run` and `compare`.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use tempfile::TempDir;

use super::program::Program;
use crate::error::Error;
use crate::options::variable;

/// The address of a Unix socket holds about a hundred bytes.
const LONGEST_FOLDER: usize = 70;

/// A folder that only the user can enter, for the sockets and for the hook that attaches to Python.
pub struct Workspace(TempDir);

impl Workspace {
    pub fn create() -> Result<Self, Error> {
        let create = |parent: &Path| -> io::Result<Self> {
            let private = Permissions::from_mode(0o700);
            let folder = tempfile::Builder::new().prefix("leaktop-").permissions(private).tempdir_in(parent)?;
            fs::write(folder.path().join("sitecustomize.py"), include_str!("../../sitecustomize.py"))?;
            Ok(Self(folder))
        };
        let preferred = Some(env::temp_dir()).filter(|folder| folder.as_os_str().len() <= LONGEST_FOLDER);
        let created = preferred.and_then(|folder| create(&folder).ok()).map_or_else(|| create("/tmp".as_ref()), Ok);
        created.map_err(Error::cannot("make a temporary folder (TMPDIR chooses where)"))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn socket(&self, job: usize) -> PathBuf {
        self.0.path().join(format!("{job}.sock"))
    }

    /// The command for a program, in which any Python attaches once it has imported torch.
    pub fn command(&self, program: &Program) -> Command {
        let mut path = self.0.path().as_os_str().to_owned();
        path.extend(variable("PYTHONPATH").iter().flat_map(|rest| [OsStr::new(":"), rest]));
        let mut command = Command::new(&program.executable);
        command.args(&program.args).env("PYTHONPATH", path);
        command
    }
}
