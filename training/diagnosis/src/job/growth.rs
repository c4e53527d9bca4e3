//! Growth within the processes of one role. They come and go, so it is their sum that is followed.

use leaktop_protocol::finding::{Finding, Note, NoteKind};
use leaktop_protocol::job::Role;
use leaktop_protocol::site::Line;
use leaktop_protocol::text::{bytes, count, signed_bytes};

use super::holes::{self, Holes};
use super::inspections::Inspections;
use super::members::{Member, Members};
use super::policy::{
    BYTES_PER_FURTHER_PROCESS, BYTES_THAT_MATTER, INSPECTION_SHARE, MANY_OBJECTS, SETTLING_BATCHES, SUSPECT_SHARE,
    UNEXPLAINED_MARGIN,
};
use super::reading::{Container, Inspection, Limits};
use super::series::{Rise, Series, Timing};
use super::words::{Cause, Writer, processes};
use crate::cases::{Acquittal, Described, Description, Sign, Stage};
use crate::series::Level;

#[derive(Debug)]
pub struct RoleGrowth {
    role: Role,
    kept: Series,
    copied: Series,
    /// The rises of those two when growth was last seen.
    rises: (Option<Rise>, Option<Rise>),
    pub inspections: Inspections,
    /// Whether the last review had a suspect that the first inspection may yet acquit.
    pub awaits_answer: bool,
    pub holes: Holes,
    /// The remark on growth that is too slow to be suspect.
    pub note: Option<Note>,
}

fn gain(member: &Member) -> i64 {
    member.kept() + member.copied()
}

fn are_mostly_holes(rise: Rise, holes: f64) -> bool {
    holes > rise.gain / 2.0
}

impl RoleGrowth {
    pub fn new(role: Role) -> Self {
        let (kept, copied, rises, inspections, holes) = Default::default();
        Self { role, kept, copied, rises, inspections, awaits_answer: false, holes, note: None }
    }

    pub fn observe(&mut self, step: u64, members: &Members, has_new_pages: bool) {
        self.kept.observe(step, members.of(self.role).map(Member::kept).sum());
        if has_new_pages {
            self.copied.observe(step, members.of(self.role).map(Member::copied).sum());
        }
        for asked in [&mut self.inspections.asked, &mut self.holes.asked] {
            asked.take_if(|pid| members.of(self.role).all(|member| member.now.pid != *pid));
        }
    }

    /// `is_explained` says that the processes pile up, so that their warm-ups are part of that finding.
    pub fn review(
        &mut self,
        now: Timing,
        members: &Members,
        is_explained: bool,
        limits: &dyn Limits,
        writer: &mut Writer,
    ) -> Described {
        let rises = (self.kept.rise(), self.copied.rise());
        let rise = [rises.0, rises.1].into_iter().flatten().reduce(Rise::plus).filter(|_| !is_explained);
        let further = members.of(self.role).filter(|member| gain(member) > 0).count().saturating_sub(1);
        let matters = BYTES_THAT_MATTER + further as f64 * BYTES_PER_FURTHER_PROCESS;
        let notable = rise.filter(|rise| rise.gain >= matters * INSPECTION_SHARE);
        let most_grown = members.of(self.role).max_by_key(|member| gain(member)).map(|member| member.now.pid);
        let worker = most_grown.filter(|_| notable.is_some() && self.role == Role::Worker);
        if notable.is_some() {
            self.rises = rises;
        }
        if let Some(pid) = worker.filter(|_| self.lines().is_empty()) {
            self.inspections.ask(pid, now.step);
        }
        self.holes.ask(worker);
        let holes = if notable.is_some() { self.free_space(members) } else { 0.0 };
        let matters = self.allow_for_settling(matters, (further + 1) as u64 * members.batch_bytes);
        let harmless = holes::harmless(holes, limits);
        let suspect = rise.filter(|rise| rise.is_suspect && rise.gain - harmless >= matters * SUSPECT_SHARE);
        self.note = notable.filter(|rise| rise.is_lasting && suspect.is_none()).map(|rise| self.slow_note(rise, holes));
        self.awaits_answer = suspect.is_some() && self.inspections.is_awaited(now.step);
        let free = suspect.and_then(|_| limits.host_free()).unwrap_or(u64::MAX);
        let describe = |rise: Rise| {
            let steps_left = self.inspections.full_by(rise.since).and_then(|step| step.checked_sub(now.step));
            let stage = if steps_left.is_some_and(|steps| steps as f64 * rise.rate < free as f64) {
                Stage::Harmless(Acquittal::Bounded)
            } else if !now.has_outlasted_tasks(rise) || self.awaits_answer {
                Stage::Suspected
            } else if rise.gain - harmless < matters {
                Stage::Unproven(Sign::Small)
            } else {
                Stage::Leak
            };
            // Copying on write ends once each process has its own copy of its parent's memory.
            let can_fill = self.cause() != Cause::Copied || self.uncopied(members) >= free;
            let memory = if can_fill { "host" } else { "" }.to_owned();
            Some(Description { pace: rise.pace(1.0), stage, memory, words: self.words(rise, members, writer)? })
        };
        let level = Level { step: now.step, bytes: (self.kept.latest() + self.copied.latest()) as f64 };
        Described { name: processes(self.role).to_owned(), level, growth: suspect.and_then(describe) }
    }

    /// How much of the growth may be free space. A container that is seen to grow accounts for its holes too.
    fn free_space(&self, members: &Members) -> f64 {
        if self.inspections.answer.growing.is_some() { 0.0 } else { self.holes.within(members.of(self.role).map(gain)) }
    }

    /// Workers must grow by more before they are reported, unless their line has been found. `batches` is one for each.
    fn allow_for_settling(&self, matters: f64, batches: u64) -> f64 {
        if self.role != Role::Worker || !self.lines().is_empty() {
            return matters;
        }
        let margin =
            if self.inspections.has_answered() && self.cause() == Cause::Kept { UNEXPLAINED_MARGIN } else { 1.0 };
        matters * margin + SETTLING_BATCHES * batches as f64
    }

    fn slow_note(&self, rise: Rise, holes: f64) -> Note {
        let why = match are_mostly_holes(rise, holes) {
            true => "it is mostly free space in their heaps, which settle after some hundreds of batches",
            false => "that is too little to tell a leak from a cache that is filling",
        };
        let (who, rate, size) = (processes(self.role), signed_bytes(rise.rate), bytes(rise.gain as u64));
        let text = format!("The {who} grow by {rate} per step, {size} so far: {why}.");
        Note { kind: NoteKind::SlowGrowth, text, is_minor: true }
    }

    /// The container whose objects could account for copied pages.
    fn many_objects(&self) -> Option<&Container> {
        self.inspections.answer.largest.as_ref().filter(|largest| largest.length >= MANY_OBJECTS)
    }

    fn cause(&self) -> Cause {
        let Inspection { line, growing, .. } = &self.inspections.answer;
        let [kept, copied] = [self.rises.0, self.rises.1].map(|rise| rise.map_or(0.0, |rise| rise.gain));
        // New objects that fill the holes of an inherited heap copy its pages too. Only an inspection can tell.
        let fills_holes = line.is_some() && (growing.is_some() || self.many_objects().is_none());
        if copied > kept && !fills_holes { Cause::Copied } else { Cause::Kept }
    }

    /// The lines that an inspection has found, the one to change first.
    fn lines(&self) -> Vec<Line> {
        let Inspection { line, growing, .. } = &self.inspections.answer;
        let mut lines: Vec<_> = match self.cause() {
            Cause::Copied => self.many_objects().and_then(|many| many.line.clone()).into_iter().collect(),
            _ => growing.iter().filter_map(|growing| growing.line.clone()).chain(line.clone()).collect(),
        };
        lines.dedup();
        lines
    }

    /// Says where and why, unless the processes are gone.
    fn words(&self, rise: Rise, members: &Members, writer: &mut Writer) -> Option<Finding> {
        let most_grown = members.of(self.role).max_by_key(|member| gain(member))?;
        let (mut cause, mut lines, holes) = (self.cause(), self.lines(), self.free_space(members));
        if cause == Cause::Kept && lines.is_empty() && are_mostly_holes(rise, holes) {
            cause = Cause::Fragmented;
        }
        let holder =
            if cause == Cause::Copied { self.many_objects() } else { self.inspections.answer.growing.as_ref() };
        let part = |rise: Option<Rise>, what| {
            let rise = rise.filter(|rise| rise.gain >= BYTES_THAT_MATTER * INSPECTION_SHARE / 2.0)?;
            Some(format!("{what}: {} per step, {} so far", signed_bytes(rise.rate), bytes(rise.gain as u64)))
        };
        let reused = if cause == Cause::Copied { "pages copied on write" } else { "inherited pages written to" };
        let (pid, name) = (most_grown.now.pid, &most_grown.now.name);
        let mut evidence: Vec<_> = part(self.rises.0, "new memory").into_iter().collect();
        evidence.extend(part(self.rises.1, reused));
        evidence.push(format!("process {pid} ({name}) has gained most: {}", signed_bytes(gain(most_grown) as f64)));
        if cause == Cause::Fragmented {
            evidence.push(format!("{} of their heaps is free", bytes(holes as u64)));
        }
        if cause == Cause::Copied {
            evidence.push(format!("at most {} more can be copied", bytes(self.uncopied(members))));
        }
        evidence.extend(holder.iter().map(|holder| {
            let limit = holder.limit.map(|limit| format!(" of at most {}", count(limit))).unwrap_or_default();
            format!("`{}` had {} items{limit}", holder.name, count(holder.length))
        }));
        if let Some(origin) =
            most_grown.now.origin.as_ref().and_then(|lines| lines.first()).filter(|_| lines.is_empty())
        {
            evidence.push(format!("{origin} started it; the line inside that process is not known"));
            lines.push(origin.clone());
        }
        let words = writer.finding(cause, self.role, &lines, holder.map(|holder| holder.name.as_str()));
        Some(Finding { evidence, ..words })
    }

    fn uncopied(&self, members: &Members) -> u64 {
        members.of(self.role).map(Member::uncopied).sum()
    }

    pub fn heap_bytes(&self) -> usize {
        self.kept.heap_bytes() + self.copied.heap_bytes()
    }
}
