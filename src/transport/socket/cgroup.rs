//! The count of processes that the kernel has killed for memory in our cgroup, which our children share.

use std::fs;
use std::path::{Path, PathBuf};

/// The count as it stood when a job started.
#[derive(Debug)]
pub struct KillCount {
    file: PathBuf,
    before: u64,
}

fn read(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.lines().find_map(|line| line.strip_prefix("oom_kill ")?.trim().parse().ok())
}

impl KillCount {
    /// `None` where no cgroup keeps the count.
    pub fn now() -> Option<Self> {
        Self::under(Path::new("/sys/fs/cgroup"), &fs::read_to_string("/proc/self/cgroup").ok()?)
    }

    /// `groups` is the text of `/proc/self/cgroup`.
    pub fn under(mount: &Path, groups: &str) -> Option<Self> {
        groups.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            let (root, name) = match controllers {
                "" => (mount.to_owned(), "memory.events"),
                _ if controllers.split(',').any(|one| one == "memory") => (mount.join("memory"), "memory.oom_control"),
                _ => return None,
            };
            // A group may leave memory to one above it, and a container may have its own group mounted as the root.
            let mut files =
                Path::new(group.trim_start_matches('/')).ancestors().map(|group| root.join(group).join(name));
            files.find_map(|file| Some(Self { before: read(&file)?, file }))
        })
    }

    /// The count, if it has risen.
    pub fn risen(&self) -> Option<u64> {
        read(&self.file).filter(|&count| count > self.before)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_kill_since_the_start_counts_under_either_version() {
        for (groups, file, others) in [
            ("0::/job/task\n", "job/memory.events", "oom 7\noom_group_kill 9"),
            ("5:cpu:/\n4:memory:/docker/abc\n0::/\n", "memory/memory.oom_control", "oom_kill_disable 0\nunder_oom 0"),
        ] {
            let mount = tempfile::tempdir().unwrap();
            let file = mount.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            assert!(KillCount::under(mount.path(), groups).is_none());
            let write = |kills: u64| fs::write(&file, format!("{others}\noom_kill {kills}\n")).unwrap();
            write(2);
            let count = KillCount::under(mount.path(), groups).unwrap();
            assert_eq!(count.risen(), None);
            write(3);
            assert_eq!(count.risen(), Some(3));
        }
    }
}
