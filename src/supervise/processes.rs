//! What `/proc` tells of other processes.

use std::collections::BTreeMap;
use std::path::Path;

use procfs::process::{MMapPath, Process, all_processes};

/// The parent of each process, at one moment.
pub struct Family(BTreeMap<i32, i32>);

impl Family {
    pub fn now() -> Self {
        let stats = all_processes().into_iter().flatten().filter_map(|process| process.ok()?.stat().ok());
        Self(stats.map(|stat| (stat.pid, stat.ppid)).collect())
    }

    pub fn all(&self) -> impl Iterator<Item = Process> {
        self.0.keys().filter_map(|&pid| Process::new(pid).ok())
    }

    /// The process itself, its parent, and so on.
    pub fn ancestry(&self, pid: i32) -> impl Iterator<Item = i32> {
        // A number that was reused while we read could close a circle.
        std::iter::successors(Some(pid), |pid| self.0.get(pid).copied()).take(self.0.len())
    }

    /// The process, and all that descend from it.
    pub fn from(&self, root: i32) -> impl Iterator<Item = Process> {
        let members = self.0.keys().filter(move |&&pid| self.ancestry(pid).any(|ancestor| ancestor == root));
        members.filter_map(|&pid| Process::new(pid).ok())
    }
}

/// Whether it has loaded a file whose name starts like this.
pub fn has_loaded(process: &Process, name: &str) -> bool {
    let is_named =
        |path: &Path| path.file_name().is_some_and(|own| own.as_encoded_bytes().starts_with(name.as_bytes()));
    process.maps().into_iter().flatten().any(|map| matches!(&map.pathname, MMapPath::Path(path) if is_named(path)))
}

/// Whether it is a Python that has imported torch.
pub fn has_pytorch(process: &Process) -> bool {
    has_loaded(process, "libtorch_python.so")
}
