//! Follows each process from reading to reading, and measures what it has gained by its own doing.
//!
//! Proportional set sizes cannot judge that: they shift whenever a sharer writes, starts or ends.

use std::collections::BTreeMap;

use leaktop_protocol::job::Role;

use super::copies::Copies;
use super::policy::START_UP_SECONDS;
use super::reading::{ProcessReading, Reading};

#[derive(Debug)]
pub struct Member {
    /// The latest reading, with the latest pages that were read.
    pub now: ProcessReading,
    pub first_step: u64,
    first_seconds: f64,
    /// Its anonymous memory once it had started up, and what it has copied since.
    base: Option<(u64, Option<Copies>)>,
}

impl Member {
    fn update(&mut self, reading: &ProcessReading, seconds: f64, by_sharer: u64) {
        let is_young = reading.role != Role::Worker && seconds - self.first_seconds < START_UP_SECONDS;
        if reading.role != self.now.role || reading.is_watched || (is_young && reading.libraries != self.now.libraries)
        {
            self.base = None;
        } else if self.base.is_some() || reading.is_waiting || !is_young {
            let (_, copies) = self.base.get_or_insert((reading.anonymous, None));
            if let Some(pages) = reading.pages {
                copies.get_or_insert(Copies::from(pages)).update(pages, by_sharer);
            }
        }
        self.now = ProcessReading { pages: reading.pages.or(self.now.pages), ..reading.clone() };
    }

    /// The memory that it has newly taken.
    pub fn kept(&self) -> i64 {
        self.base.map_or(0, |(anonymous, _)| self.now.anonymous as i64 - anonymous as i64)
    }

    /// The inherited pages that it has copied by writing to them.
    pub fn copied(&self) -> i64 {
        self.base.and_then(|(_, copies)| copies).map_or(0, |copies| copies.bytes())
    }

    /// The inherited pages that it could still copy.
    pub fn uncopied(&self) -> u64 {
        self.now.pages.map_or(0, |pages| pages.anonymous.saturating_sub(pages.private))
    }

    /// What its end would give back. Without pages there is only a figure that includes what it has inherited.
    pub fn cost(&self, has_pages: bool) -> Option<u64> {
        if has_pages { self.now.pages.map(|pages| pages.private) } else { Some(self.now.anonymous) }
    }
}

#[derive(Debug, Default)]
pub struct Members {
    by_pid: BTreeMap<u32, Member>,
    /// About the size of a batch: the most shared memory that a process has let go of at once.
    pub batch_bytes: u64,
}

impl Members {
    pub fn update(&mut self, reading: &Reading) {
        // With two forks or more, a page that the parent rewrites is still shared among them.
        let by_sharer = if reading.processes.len() == 2 { self.faulted_since(&reading.processes[0]) } else { None };
        let mut before = std::mem::take(&mut self.by_pid);
        for process in &reading.processes {
            let new = || Member {
                now: process.clone(),
                first_step: reading.step,
                first_seconds: reading.seconds,
                base: None,
            };
            let mut member = before.remove(&process.pid).unwrap_or_else(new);
            self.batch_bytes = self.batch_bytes.max(member.now.shared_memory.saturating_sub(process.shared_memory));
            member.update(process, reading.seconds, by_sharer.unwrap_or_default());
            self.by_pid.insert(process.pid, member);
        }
    }

    fn faulted_since(&self, process: &ProcessReading) -> Option<u64> {
        process.pages?.faulted.checked_sub(self.by_pid.get(&process.pid)?.now.pages?.faulted)
    }

    pub fn all(&self) -> impl Iterator<Item = &Member> + Clone {
        self.by_pid.values()
    }

    pub fn of(&self, role: Role) -> impl Iterator<Item = &Member> + Clone {
        self.all().filter(move |member| member.now.role == role)
    }

    pub fn descendants(&self) -> impl Iterator<Item = &Member> + Clone {
        self.all().filter(|member| member.now.role != Role::Main)
    }

    pub fn heap_bytes(&self) -> usize {
        self.by_pid.len() * size_of::<Member>() * 3 / 2
    }
}
