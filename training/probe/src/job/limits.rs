//! How much the system has left of what a job can run out of.

use std::path::Path;

use leaktop_diagnosis::job::Limits;

use super::procfs::Procfs;
use crate::system::host;

/// The bytes in use in `/dev/shm`, and its size.
pub fn shared_memory() -> Option<(u64, u64)> {
    let disk = rustix::fs::statvfs("/dev/shm").ok().filter(|disk| disk.f_blocks > 0)?;
    Some((disk.f_blocks.saturating_sub(disk.f_bfree) * disk.f_frsize, disk.f_blocks * disk.f_frsize))
}

impl Limits for Procfs {
    fn host_free(&self) -> Option<u64> {
        host::host_free()
    }

    fn most_descriptors(&self, pid: u32) -> Option<u64> {
        self.limit(pid, "Max open files")
    }

    fn threads_left(&self, pid: u32, threads: u64) -> Option<u64> {
        let in_group = |group: &Path| {
            let files = Procfs(Path::new("/sys/fs/cgroup").join(group));
            Some(files.setting("pids.max")?.saturating_sub(files.setting("pids.current")?))
        };
        let of_cgroups = self.task_cgroup(pid).and_then(|group| group.ancestors().filter_map(in_group).min());
        let most = [
            self.limit(pid, "Max processes").filter(|_| !rustix::process::geteuid().is_root()),
            self.setting("sys/kernel/threads-max"),
            self.setting("sys/kernel/pid_max"),
            // A thread's stack and its guard are two mappings.
            self.setting("sys/vm/max_map_count").map(|mappings| mappings / 2),
        ];
        most.into_iter().flatten().map(|most| most.saturating_sub(threads)).chain(of_cgroups).min()
    }

    fn shared_memory_size(&self) -> Option<u64> {
        shared_memory().map(|(_, size)| size)
    }
}
