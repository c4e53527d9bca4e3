//! Asks a data loader's worker to look into itself. `leaktop/_workers.py` is the other end.
//!
//! The request is a private folder named after the worker, and the answer is a file in it. That needs nothing of the
//! worker's start method, no signal and no descriptor.

use std::env;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use leaktop_diagnosis::job::{Container, WorkerLook};
use leaktop_protocol::site::Line;
use serde_json::Value;

/// With a worker's pid added, the folder whose existence asks it for a look.
pub fn look_prefix() -> &'static Path {
    static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| env::temp_dir().join("leaktop-look-"));
    &PREFIX
}

/// It is called off when it is dropped.
pub struct Request {
    pub pid: u32,
    /// `None` if it could not be made.
    folder: Option<PathBuf>,
}

impl Request {
    pub fn make(pid: u32) -> Self {
        let mut folder = look_prefix().to_owned();
        folder.as_mut_os_string().push(pid.to_string());
        Self { pid, folder: DirBuilder::new().mode(0o700).create(&folder).is_ok().then_some(folder) }
    }

    pub fn answer(&self) -> Option<WorkerLook> {
        let Some(folder) = &self.folder else { return Some(WorkerLook::default()) };
        let answer: Value = serde_json::from_slice(&fs::read(folder.join("answer")).ok()?).unwrap_or_default();
        let line = |line: &Value| Some(Line { file: line[0].as_str()?.to_owned(), line: line[1].as_u64()? as u32 });
        let container = |container: &Value| {
            Some(Container {
                name: container["name"].as_str()?.to_owned(),
                length: container["length"].as_u64()?,
                limit: container["limit"].as_u64(),
                line: line(&container["line"]),
            })
        };
        let (growing, largest) = (container(&answer["growing"]), container(&answer["largest"]));
        Some(WorkerLook { line: line(&answer["line"]), growing, largest })
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        _ = self.folder.as_ref().map(fs::remove_dir_all);
    }
}
