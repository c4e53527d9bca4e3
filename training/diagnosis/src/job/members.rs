//! Follows each process from reading to reading, and measures what it has gained by its own doing.
//!
//! Proportional set sizes cannot judge that: they shift whenever a sharer writes, starts or ends.

use std::collections::BTreeMap;

use leaktop_protocol::job::Role;

use super::policy::START_UP_SECONDS;
use super::reading::{Pages, ProcessReading, Reading};

#[derive(Debug)]
pub struct Member {
    /// The latest reading, with the latest pages that were read.
    pub now: ProcessReading,
    pub first_step: u64,
    first_seconds: f64,
    /// Its anonymous memory, and its pages, once it had started up.
    base: Option<(u64, Option<Pages>)>,
}

impl Member {
    fn update(&mut self, reading: &ProcessReading, seconds: f64) {
        let is_young = reading.role != Role::Worker && seconds - self.first_seconds < START_UP_SECONDS;
        if reading.role != self.now.role || reading.is_watched || (is_young && reading.libraries != self.now.libraries)
        {
            self.base = None;
        } else if self.base.is_some() || reading.is_waiting || !is_young {
            let (_, pages) = self.base.get_or_insert((reading.anonymous, None));
            *pages = pages.or(reading.pages);
        }
        self.now = ProcessReading { pages: reading.pages.or(self.now.pages), ..reading.clone() };
    }

    /// The memory that it has newly taken.
    pub fn kept(&self) -> i64 {
        self.base.map_or(0, |(anonymous, _)| self.now.anonymous as i64 - anonymous as i64)
    }

    /// The inherited pages that it has copied by writing to them.
    pub fn copied(&self) -> i64 {
        let Some((from, to)) = self.base.and_then(|(_, pages)| pages).zip(self.now.pages) else { return 0 };
        let gain = |from: u64, to: u64| to as i64 - from as i64;
        // A page also turns private when its last sharer writes to it or ends, but then this process has not touched it.
        let own = gain(from.private, to.private).min(to.touched - from.touched);
        // A copy moves at least half a page into its share. A file's dirty pages move none.
        let shares = from.proportional_anonymous.zip(to.proportional_anonymous);
        let own = shares.map_or(own, |(from, to)| own.min(2 * gain(from, to)));
        (own - gain(from.anonymous, to.anonymous).max(0)).max(0)
    }

    /// The inherited pages that it could still copy.
    pub fn uncopied(&self) -> u64 {
        self.now.pages.map_or(0, |pages| pages.anonymous.saturating_sub(pages.private))
    }

    /// What its end would give back.
    pub fn cost(&self) -> u64 {
        self.now.pages.map_or(self.now.anonymous, |pages| pages.private)
    }
}

#[derive(Debug, Default)]
pub struct Members(BTreeMap<u32, Member>);

impl Members {
    pub fn update(&mut self, reading: &Reading) {
        let mut before = std::mem::take(&mut self.0);
        for process in &reading.processes {
            let new = || Member {
                now: process.clone(),
                first_step: reading.step,
                first_seconds: reading.seconds,
                base: None,
            };
            let mut member = before.remove(&process.pid).unwrap_or_else(new);
            member.update(process, reading.seconds);
            self.0.insert(process.pid, member);
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Member> + Clone {
        self.0.values()
    }

    pub fn of(&self, role: Role) -> impl Iterator<Item = &Member> + Clone {
        self.all().filter(move |member| member.now.role == role)
    }

    pub fn descendants(&self) -> impl Iterator<Item = &Member> + Clone {
        self.all().filter(|member| member.now.role != Role::Main)
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.len() * size_of::<Member>() * 3 / 2
    }
}
