//! Finds the user's training among their processes.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::thread;
use std::time::Duration;

use procfs::process::Process;
use rustix::process::geteuid;

use super::folder::Folder;
use crate::error::Error;
use crate::options::SOCKET;
use crate::supervise::processes::{Family, has_loaded, has_pytorch};

/// The names that torch gives to a data loader's workers and to torchrun.
const HELPERS: [&str; 2] = ["pt_data_worker", "pt_elastic"];
/// Torch's compiler has a pool of these.
const COMPILER: &str = "compile_worker";
/// A parent that takes no processor time for this long only waits for its ranks.
const IDLE_FOR: Duration = Duration::from_millis(400);

/// The processes of a job that are to be shown.
#[derive(Debug, Default, PartialEq)]
pub struct Targets {
    /// Those that have a socket.
    pub watched: Vec<i32>,
    /// Pythons that know nothing of us.
    pub plain: Vec<i32>,
}

/// The user's processes, at one moment.
pub struct Jobs {
    family: Family,
    watched: BTreeSet<i32>,
}

fn is_own(process: &Process) -> bool {
    process.status().is_ok_and(|status| [status.ruid, status.euid] == [geteuid().as_raw(); 2])
}

fn variable(pid: i32, name: &str) -> Option<OsString> {
    Process::new(pid).and_then(|process| process.environ()).ok()?.remove(OsStr::new(name))
}

fn rank(pid: i32) -> [Option<OsString>; 2] {
    ["RANK", "LOCAL_RANK"].map(|name| variable(pid, name))
}

/// Whether it is another program that a sweep or a notebook has started, rather than a rank or a worker.
fn is_job_of_its_own(pid: i32, parent: i32) -> bool {
    let [words, parents] = [pid, parent].map(|pid| Process::new(pid).and_then(|it| it.cmdline()).unwrap_or_default());
    let is_member = words == parents || words.iter().any(|word| word.contains("from multiprocessing."));
    !is_member && rank(pid) == rank(parent) && variable(pid, SOCKET).is_none()
}

fn ticks(pid: i32) -> Option<u64> {
    Process::new(pid).and_then(|process| process.stat()).ok().map(|stat| stat.utime + stat.stime)
}

impl Jobs {
    pub fn now(folder: &Folder) -> Self {
        Self { family: Family::now(), watched: folder.owners().into_iter().collect() }
    }

    /// Each job by the process at its top.
    pub fn all(&self) -> BTreeMap<i32, Targets> {
        let is_part = |process: &Process| self.watched.contains(&process.pid) || has_pytorch(process);
        let parts: BTreeSet<_> = self.family.all().filter(is_own).filter(is_part).map(|process| process.pid).collect();
        let above = |pid| self.family.ancestry(pid).skip(1).find(|above| parts.contains(above));
        let tops = parts.iter().filter(|&&pid| above(pid).is_none_or(|parent| is_job_of_its_own(pid, parent)));
        tops.filter_map(|&pid| Some((pid, self.of(pid).ok()?))).collect()
    }

    /// What to show for a process: itself, its ranks, or the job that it is a part of.
    pub fn of(&self, pid: i32) -> Result<Targets, Error> {
        let process = Process::new(pid).ok().filter(Process::is_alive);
        let process =
            process.ok_or_else(|| refusal(pid, "does not exist; leaktop attach with no PID lists your jobs"))?;
        if !is_own(&process) {
            return Err(refusal(pid, "belongs to another user; run leaktop attach as that user"));
        }
        let above = || self.family.ancestry(pid).find(|above| self.watched.contains(above));
        if let Some(viewer) = variable(pid, SOCKET).and_then(|_| above()) {
            return Ok(Targets { watched: vec![viewer], plain: Vec::new() });
        }
        let members: Vec<_> = self.family.from(pid).filter(is_own).collect();
        let watched: Vec<_> = members.iter().map(|member| member.pid).filter(|it| self.watched.contains(it)).collect();
        let may_train = |member: &&Process| {
            let is_helper = member.stat().is_ok_and(|stat| HELPERS.contains(&stat.comm.as_str()))
                || member.cmdline().is_ok_and(|words| words.iter().any(|word| word.contains(COMPILER)));
            !is_helper && has_pytorch(member) && variable(member.pid, SOCKET).is_none()
        };
        let mut plain = self.trainers(members.iter().filter(may_train).map(|member| member.pid).collect());
        plain.retain(|pid| !watched.contains(pid));
        if watched.is_empty() && plain.is_empty() { Err(why_not(&process)) } else { Ok(Targets { watched, plain }) }
    }

    /// Leaves out the parents that only wait, and the children that only serve a process that trains.
    fn trainers(&self, mut pids: BTreeSet<i32>) -> Vec<i32> {
        let above = |pid, pids: &BTreeSet<i32>| self.family.ancestry(pid).skip(1).find(|above| pids.contains(above));
        let parents: BTreeMap<_, _> =
            pids.iter().filter_map(|&pid| above(pid, &pids)).map(|it| (it, ticks(it))).collect();
        if !parents.is_empty() {
            thread::sleep(IDLE_FOR);
        }
        pids.retain(|&pid| self.watched.contains(&pid) || parents.get(&pid).is_none_or(|&before| ticks(pid) != before));
        // Lightning's first rank trains, and is the parent of the others.
        pids.iter().copied().filter(|&pid| above(pid, &pids).is_none_or(|parent| rank(parent) != rank(pid))).collect()
    }
}

fn refusal(pid: i32, why: &str) -> Error {
    Error::System(format!("process {pid} {why}"))
}

fn why_not(process: &Process) -> Error {
    let name = process.exe().ok().and_then(|path| Some(path.file_name()?.to_string_lossy().into_owned()));
    let why = match name {
        None => {
            "may not be traced (ptrace), since it has rights that you lack; attach with the same rights, or with CAP_SYS_PTRACE"
        }
        Some(_) if variable(process.pid, SOCKET).is_some() => {
            "was started by a leaktop run that has ended, or that has another LEAKTOP_RUNTIME_DIR; restart it to \
             watch it"
        }
        Some(_) if has_pytorch(process) => {
            "is a data loader's worker, or a launcher with no ranks; attach to the process that trains"
        }
        Some(_) if has_loaded(process, "libtorch_cpu.so") => {
            "uses libtorch, but is not Python and has no monitor; a Rust program must start a leaktop::Monitor"
        }
        Some(name) if name.starts_with("python") || has_loaded(process, "libpython") => {
            "is a Python that has not imported torch; attach once it has"
        }
        Some(_) => "is not Python, and has started no training; leaktop attach with no PID lists your jobs",
    };
    refusal(process.pid, why)
}
