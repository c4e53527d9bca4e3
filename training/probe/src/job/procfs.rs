//! Reads `/proc` into buffers on the stack. The training thread measures the heap meanwhile, so ours must lie still.

use std::fs::File;
use std::io::Read;
use std::mem::MaybeUninit;
use std::path::PathBuf;

use leaktop_diagnosis::job::Pages;
use rustix::fs::{Mode, OFlags, RawDir};

/// Holds a process's status, or some thousands of children.
const LONGEST_FILE: usize = 32 << 10;

/// What `/proc/PID/status` says. Sizes are in bytes.
#[derive(Debug, Default, PartialEq)]
pub struct Status {
    pub name: String,
    pub state: char,
    pub parent: u32,
    pub resident: u64,
    pub anonymous: u64,
    pub shared_memory: u64,
    pub libraries: u64,
    pub threads: Option<u64>,
}

impl Status {
    pub fn has_ended(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }
}

/// Why a file of a process gave nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unread {
    /// The process has ended, or this kernel has no such file.
    Missing,
    Forbidden,
}

/// What follows `name` on its line.
fn rest<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
}

fn number(text: &str, name: &str) -> Option<u64> {
    rest(text, name)?.split_whitespace().next()?.parse().ok()
}

fn size(text: &str, name: &str) -> Option<u64> {
    Some(number(text, name)? * 1024)
}

/// A mounted `/proc`.
#[derive(Clone, Debug)]
pub struct Procfs(pub PathBuf);

impl Procfs {
    fn read<T>(&self, file: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, Unread> {
        let why = |error: std::io::Error| match error.kind() {
            std::io::ErrorKind::PermissionDenied => Unread::Forbidden,
            _ => Unread::Missing,
        };
        let (mut file, mut buffer, mut length) = (File::open(self.0.join(file)).map_err(why)?, [0; LONGEST_FILE], 0);
        while let more @ 1.. = file.read(&mut buffer[length..]).map_err(why)? {
            length += more;
        }
        parse(&String::from_utf8_lossy(&buffer[..length])).ok_or(Unread::Missing)
    }

    /// Visits the entries of a folder whose names are numbers.
    fn list(&self, folder: &str, mut visit: impl FnMut(u32)) -> Option<()> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = rustix::fs::open(self.0.join(folder), flags, Mode::empty()).ok()?;
        let mut buffer = [MaybeUninit::uninit(); 8 << 10];
        let mut entries = RawDir::new(folder, &mut buffer);
        while let Some(entry) = entries.next() {
            entry.ok()?.file_name().to_str().ok().and_then(|name| name.parse().ok()).into_iter().for_each(&mut visit);
        }
        Some(())
    }

    pub fn status(&self, pid: u32) -> Result<Status, Unread> {
        self.read(&format!("{pid}/status"), |text| {
            let resident = size(text, "VmRSS:").unwrap_or_default();
            Some(Status {
                name: rest(text, "Name:")?.to_owned(),
                state: rest(text, "State:")?.chars().next()?,
                parent: number(text, "PPid:")? as u32,
                resident,
                anonymous: size(text, "RssAnon:").unwrap_or(resident) + size(text, "VmSwap:").unwrap_or_default(),
                shared_memory: size(text, "RssShmem:").unwrap_or_default(),
                libraries: size(text, "VmLib:").unwrap_or_default(),
                threads: number(text, "Threads:"),
            })
        })
    }

    /// It walks the process's page tables under its mmap lock, which takes milliseconds for each GiB.
    pub fn pages(&self, pid: u32) -> Result<Pages, Unread> {
        // The process's name comes before the figures, and may hold anything.
        let faults = |text: &str| text.rsplit_once(')')?.1.split_whitespace().nth(7)?.parse::<u64>().ok();
        let faulted = self.read(&format!("{pid}/stat"), faults)? * rustix::param::page_size() as u64;
        self.read(&format!("{pid}/smaps_rollup"), |text| {
            let anonymous = size(text, "Anonymous:")?;
            let of_files = size(text, "Rss:")?.saturating_sub(anonymous);
            Some(Pages {
                proportional: size(text, "Pss:")?,
                proportional_anonymous: size(text, "Pss_Anon:"),
                anonymous,
                private: size(text, "Private_Dirty:")?,
                touched: size(text, "Referenced:")? as i64 - of_files as i64,
                faulted,
            })
        })
    }

    pub fn descriptors(&self, pid: u32) -> Option<u64> {
        let mut open = 0;
        self.list(&format!("{pid}/fd"), |_| open += 1)?;
        Some(open)
    }

    /// `None` if the kernel does not list them.
    pub fn children(&self, pid: u32) -> Option<Vec<u32>> {
        let mut children = None;
        self.list(&format!("{pid}/task"), |thread| {
            _ = self.read(&format!("{pid}/task/{thread}/children"), |text| {
                let listed = text.split_whitespace().filter_map(|child| child.parse::<u32>().ok());
                children.get_or_insert_with(Vec::new).extend(listed);
                Some(())
            });
        });
        children
    }

    /// Every process with its parent. It is the slow way to find children.
    pub fn parents(&self) -> Option<Vec<(u32, u32)>> {
        let mut all = Vec::new();
        self.list("", |pid| all.extend(self.status(pid).map(|status| (pid, status.parent))))?;
        Some(all)
    }

    pub fn has_thread(&self, pid: u32, name: &str) -> bool {
        let mut has = false;
        self.list(&format!("{pid}/task"), |thread| {
            has = has || self.read(&format!("{pid}/task/{thread}/comm"), |text| Some(text.trim() == name)) == Ok(true);
        });
        has
    }

    /// A soft limit, by its name in `/proc/PID/limits`. `None` also if there is no limit.
    pub fn limit(&self, pid: u32, name: &str) -> Option<u64> {
        self.read(&format!("{pid}/limits"), |text| number(text, name)).ok()
    }

    /// A file that holds one number.
    pub fn setting(&self, file: &str) -> Option<u64> {
        self.read(file, |text| number(text, "")).ok()
    }

    /// The process's cgroup that counts tasks, below the cgroups' mount.
    pub fn task_cgroup(&self, pid: u32) -> Option<PathBuf> {
        let group = |text: &str| {
            let old = text.lines().find_map(|line| Some(format!("pids{}", line.split_once(":pids:")?.1)));
            old.or_else(|| Some(rest(text, "0::/")?.to_owned())).map(PathBuf::from)
        };
        self.read(&format!("{pid}/cgroup"), group).ok()
    }
}
