//! Descriptors, threads and shared memory, each of which runs out long before the host's memory does.

use leaktop_protocol::finding::{Note, NoteKind};
use leaktop_protocol::job::Role;
use leaktop_protocol::text::{bytes, count, duration, signed_bytes, signed_count};

use super::members::Members;
use super::policy::{ANY_SHARED_MEMORY, DESCRIPTORS, OWN_SHARED_MEMORY, THREADS};
use super::reading::{Limits, ProcessReading};
use super::series::{Rise, Series, Timing};
use crate::cases::{Course, Moment};
use crate::forecast::forecast;

/// A figure whose note stays until its growth is seen to have ended, so that it does not flicker.
#[derive(Debug, Default)]
struct Gauge {
    series: Series,
    /// The latest rise, and what has become of it.
    growth: Option<(Rise, Course)>,
}

impl Gauge {
    /// Takes in a value. Gives the rise, if it lasts and has gained `least`.
    fn observe(&mut self, step: u64, value: u64, least: f64) -> Option<Rise> {
        self.series.observe(step, value as i64);
        let (level, now) = (value as f64, Moment { step, ..Moment::default() });
        let current = self.series.rise().filter(|rise| rise.is_lasting && rise.gain >= least);
        let begun = || current.map(|rise| (rise, Course::new(level, rise.pace(1.0), 0, now)));
        let (known, mut course) = self.growth.take().or_else(begun)?;
        let rise = current.unwrap_or(known);
        course.observe(level, rise.pace(1.0), current.is_some(), now);
        self.growth = (current.is_some() || course.ending(rise.pace(1.0)).is_none()).then_some((rise, course));
        self.growth.as_ref().map(|_| rise)
    }
}

#[derive(Debug, Default)]
pub struct Resources {
    /// Of the training process, and of whichever other has most.
    descriptors: [Gauge; 2],
    threads: [Gauge; 2],
    shared_memory: Gauge,
    mapped: Series,
    pub notes: Vec<Note>,
}

/// The first process whose `figure` grows, with its value.
fn follow<'a>(
    gauges: &mut [Gauge; 2],
    step: u64,
    members: &'a Members,
    figure: fn(&ProcessReading) -> Option<u64>,
    least: f64,
) -> Option<(&'a ProcessReading, u64, Rise)> {
    let [main, other] = [true, false].map(|is_main| {
        let processes = members.all().map(|member| &member.now);
        let processes = processes.filter(|process| (process.role == Role::Main) == is_main && !process.is_watched);
        let most = processes.filter_map(|process| Some((process, figure(process)?))).max_by_key(|most| most.1);
        let rise = gauges[usize::from(!is_main)].observe(step, most.map_or(0, |most| most.1), least);
        most.zip(rise).map(|((process, value), rise)| (process, value, rise))
    });
    main.or(other)
}

fn name(process: &ProcessReading) -> String {
    match process.role {
        Role::Main => "The training process".to_owned(),
        Role::Worker => format!("Data-loader worker {}", process.pid),
        Role::Child => format!("Child process {} ({})", process.pid, process.name),
    }
}

/// When `limit`, which leaves room for `left` more, is reached.
fn limit_in_words(limit: Option<(String, u64)>, rise: Rise, now: Timing) -> String {
    let full = limit.and_then(|(limit, left)| forecast(&limit, Some(left), rise.rate, now.seconds_per_step));
    full.map_or("Its limit is unknown.".to_owned(), |full| {
        format!("It reaches {} in ~{} ({} steps).", full.memory, duration(full.seconds), count(full.steps as u64))
    })
}

impl Resources {
    pub fn review(&mut self, now: Timing, members: &Members, shared_memory: Option<u64>, limits: &dyn Limits) {
        let notes = [
            (NoteKind::Descriptors, self.descriptors(now, members, limits)),
            (NoteKind::Threads, self.threads(now, members, limits)),
            (NoteKind::SharedMemory, shared_memory.and_then(|used| self.shared_memory(now, members, used, limits))),
        ];
        self.notes =
            notes.into_iter().filter_map(|(kind, text)| Some(Note { kind, text: text?, is_minor: false })).collect();
    }

    fn descriptors(&mut self, now: Timing, members: &Members, limits: &dyn Limits) -> Option<String> {
        let (process, open, rise) = follow(&mut self.descriptors, now.step, members, |p| p.descriptors, DESCRIPTORS)?;
        let limit = limits.most_descriptors(process.pid);
        let limit = limit.map(|most| (format!("its limit of {} (ulimit -n)", count(most)), most.saturating_sub(open)));
        let cure = match self.mapped.rise() {
            Some(_) => {
                "Each tensor in shared memory, such as a worker's batch, holds a descriptor: keep a .clone() of the \
                 tensor instead."
            }
            None => "Close each file, pipe or socket once it has been used.",
        };
        let (who, rate, when) = (name(process), signed_count(rise.rate), limit_in_words(limit, rise, now));
        Some(format!("{who} has {} file descriptors open, {rate} per step. {when} {cure}", count(open)))
    }

    fn threads(&mut self, now: Timing, members: &Members, limits: &dyn Limits) -> Option<String> {
        let (process, threads, rise) = follow(&mut self.threads, now.step, members, |p| p.threads, THREADS)?;
        let limit = limits.threads_left(process.pid, threads);
        let limit = limit.map(|left| (format!("its limit of about {}", count(threads + left)), left));
        let (who, rate, when) = (name(process), signed_count(rise.rate), limit_in_words(limit, rise, now));
        let cure = "Close the writers, pools or loaders that own the old threads.";
        Some(format!("{who} has {} threads, {rate} per step. {when} {cure}", count(threads)))
    }

    fn shared_memory(&mut self, now: Timing, members: &Members, used: u64, limits: &dyn Limits) -> Option<String> {
        self.mapped.observe(now.step, members.all().map(|member| member.now.shared_memory as i64).sum());
        let (least, cure) = match self.mapped.rise() {
            Some(_) => (OWN_SHARED_MEMORY, "Keep a .clone() of a worker's batch, and close and unlink old segments."),
            None => (
                ANY_SHARED_MEMORY,
                "The job has not mapped this memory: either it leaves files there, or another program does.",
            ),
        };
        let rise = self.shared_memory.observe(now.step, used, least)?;
        let limit = limits.shared_memory_size();
        let limit = limit.map(|size| (format!("its size of {}", bytes(size)), size.saturating_sub(used)));
        let (rate, when) = (signed_bytes(rise.rate), limit_in_words(limit, rise, now));
        Some(format!("Shared memory (/dev/shm) holds {}, {rate} per step. {when} {cure}", bytes(used)))
    }

    pub fn heap_bytes(&self) -> usize {
        let gauges = self.descriptors.iter().chain(&self.threads).chain([&self.shared_memory]);
        gauges.map(|gauge| gauge.series.heap_bytes()).sum::<usize>() + self.mapped.heap_bytes()
    }
}
