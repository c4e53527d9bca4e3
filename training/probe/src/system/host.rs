//! The process's resident memory, and how much more the host would give it.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::LazyLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The resident memory of this process.
pub fn rss() -> Option<u64> {
    // Read on every step, so the file stays open.
    static STATM: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/self/statm").ok());
    let mut buffer = [0; 128];
    let length = STATM.as_ref()?.read_at(&mut buffer, 0).ok()?;
    let pages: u64 = str::from_utf8(&buffer[..length]).ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}

/// The memory that this process can still take: the host's, or less under a cgroup's limit or `ulimit -v`.
pub fn host_free() -> Option<u64> {
    let available = field(&fs::read_to_string("/proc/meminfo").ok()?, "MemAvailable:")? * 1024;
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    [Some(available), cgroup_free(Path::new("/sys/fs/cgroup"), &groups), address_space_free()]
        .into_iter()
        .flatten()
        .min()
}

fn address_space() -> Option<u64> {
    Some(field(&fs::read_to_string("/proc/self/status").ok()?, "VmSize:")? * 1024)
}

/// What `ulimit -v` leaves, if it is set.
pub fn address_space_free() -> Option<u64> {
    Some(getrlimit(Resource::As).current?.saturating_sub(address_space()?))
}

/// Has the system refuse this process more than `room` further bytes.
pub fn limit_address_space(room: u64) -> std::io::Result<()> {
    let (limit, used) = (getrlimit(Resource::As), address_space().ok_or(std::io::ErrorKind::NotFound)?);
    let current = Some((used + room).min(limit.current.unwrap_or(u64::MAX)));
    Ok(setrlimit(Resource::As, Rlimit { current, ..limit })?)
}

/// Hands the heap's free pages back to the system, so that resident memory falls with what a fix has freed.
pub fn trim_heap() {
    // SAFETY: malloc_trim takes malloc's own locks, and moves nothing that is in use.
    unsafe { libc::malloc_trim(0) };
}

fn field(text: &str, name: &str) -> Option<u64> {
    text.lines()
        .map(str::split_whitespace)
        .find_map(|mut words| (words.next()? == name).then(|| words.next()?.parse().ok())?)
}

/// The least room in the process's memory cgroup and those above it. The kernel can drop file pages, so they are room.
fn cgroup_free(mount: &Path, groups: &str) -> Option<u64> {
    let rooms = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, [limit, usage, prefix]) = match controllers {
            "" => (mount.to_owned(), ["memory.max", "memory.current", ""]),
            "memory" => (mount.join("memory"), ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_"]),
            _ => return None,
        };
        let room = |group: &Path| {
            let read = |file| fs::read_to_string(root.join(group).join(file)).ok();
            let number = |file| read(file)?.trim().parse::<u64>().ok();
            let stat = read("memory.stat").unwrap_or_default();
            // A data set's pages are active from its second epoch on. Shared memory is in neither list.
            let lists = ["active_file", "inactive_file"].into_iter();
            let droppable = lists.filter_map(|list| field(&stat, &format!("{prefix}{list}"))).sum();
            Some(number(limit)?.saturating_sub(number(usage)?.saturating_sub(droppable)))
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(room).min()
    });
    rooms.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_cgroup_above_the_process_sets_the_room() {
        let mount = tempfile::tempdir().unwrap();
        fs::create_dir_all(mount.path().join("job/task")).unwrap();
        for (file, text) in [
            ("job/memory.max", "1000\n"),
            ("job/memory.current", "700\n"),
            ("job/memory.stat", "anon 300\nfile 400\nshmem 50\nactive_file 250\ninactive_file 100\n"),
            ("job/task/memory.max", "max\n"),
            ("job/task/memory.current", "500\n"),
        ] {
            fs::write(mount.path().join(file), text).unwrap();
        }
        assert_eq!(cgroup_free(mount.path(), "0::/job/task\n"), Some(650));
        assert_eq!(cgroup_free(mount.path(), "0::/\n"), None);
    }

    #[test]
    fn the_first_version_of_cgroups_counts_the_file_pages_of_the_groups_below_too() {
        let mount = tempfile::tempdir().unwrap();
        fs::create_dir(mount.path().join("memory")).unwrap();
        let stat = "active_file 1\ninactive_file 1\ntotal_active_file 250\ntotal_inactive_file 100\n";
        for (file, text) in [("limit_in_bytes", "1000"), ("usage_in_bytes", "700"), ("stat", stat)] {
            fs::write(mount.path().join(format!("memory/memory.{file}")), text).unwrap();
        }
        assert_eq!(cgroup_free(mount.path(), "4:memory:/\n"), Some(650));
    }
}
