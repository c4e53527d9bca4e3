//! What a viewer knows of one training process.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use leaktop_protocol::event::{End, Ending, Event, Sample, Start};
use leaktop_protocol::finding::{Diagnosis, Finding};
use leaktop_protocol::job::Job;
use leaktop_protocol::peak::{Oom, Peak, Progress};
use leaktop_protocol::site::{ADOPTED, MAX_SITES, Place, Site, SiteId};
use leaktop_protocol::timeline::{MOST_MOMENTS, StepTimeline};

use crate::heap_size::HeapSize;
use crate::history::{Detail, Figure, History};
use crate::long_step::LongStep;

/// Older warnings make way for newer ones.
const MAX_WARNINGS: usize = 200;
/// The first steps pay for lazy set-up, so they do not count towards the time per step.
const WARM_UP_SAMPLES: u64 = 5;

/// The events of one process, summed up as its present state and its history.
#[derive(Debug, Default)]
pub struct Run {
    /// The lane or rank, when there are several runs.
    pub name: String,
    /// `None` until the process has attached.
    pub start: Option<Start>,
    /// The sites defined so far.
    pub sites: BTreeMap<SiteId, Site>,
    /// The last completed step. If its counts were not taken, it has those of `counted_step`.
    pub last: Option<Sample>,
    /// The last step whose counts were taken.
    pub counted_step: u64,
    /// Whether any step's were not, as in an old recording of light mode.
    pub has_gaps: bool,
    /// The step that is going on, if it is a long one; or the one in which the run died.
    pub long_step: Option<LongStep>,
    /// The latest diagnosis.
    pub diagnosis: Diagnosis,
    /// What was alive at the highest peak, or when memory ran out.
    pub peak: Option<Peak>,
    /// Memory through the step of that peak, or of one nearly as high. It has at least one moment.
    pub timeline: Option<StepTimeline>,
    /// The latest reading of the job's processes.
    pub job: Option<Job>,
    /// The job's processes when they held the most. The latest reading may come after the workers have gone.
    pub largest_job: Option<Job>,
    /// Whether training has confirmed that it is held.
    pub paused: bool,
    /// What the user must hear, oldest first.
    pub warnings: Vec<String>,
    /// `None` while it runs.
    pub end: Option<End>,
    /// The samples so far.
    pub history: History,
    /// Whether the job has ever had more than one process.
    pub(crate) has_had_children: bool,
    /// The most that has been in use, after whether that was on an accelerator, which outranks the host; and its step.
    highest: Option<(bool, u64, Reverse<u64>)>,
    /// The sites of each place, but for the adopted one.
    places: BTreeMap<Place, Vec<SiteId>>,
    /// The heap that `sites` and `places` take.
    site_bytes: usize,
    events: u64,
    samples: u64,
    /// The time of the steps after warm-up; during it, of those so far.
    total_ms: f64,
}

fn carry_counts(from: &Sample, to: &mut Sample) {
    (to.tensors, to.bytes, to.nodes, to.backward_nodes) = (from.tensors, from.bytes, from.nodes, from.backward_nodes);
    for device in &mut to.devices {
        device.tensor_bytes = from.devices.iter().find(|old| old.name == device.name).map_or(0, |old| old.tensor_bytes);
    }
}

impl Run {
    pub(crate) fn new(name: String, detail: Detail) -> Self {
        Self { name, history: History::new(detail), ..Self::default() }
    }

    /// Takes in the next event.
    pub fn apply(&mut self, event: Event) {
        self.events += 1;
        match event {
            Event::Start(start) => self.start = Some(start),
            Event::Site(site) => self.define(site),
            Event::Sample(sample) => self.take_sample(sample),
            Event::Progress(progress) => self.take_progress(progress),
            Event::Diagnosis(diagnosis) => self.diagnosis = *diagnosis,
            Event::Paused { paused } => self.paused = paused,
            Event::Warning { text } => {
                if self.warnings.len() >= MAX_WARNINGS {
                    self.warnings.remove(0);
                }
                self.warnings.push(text);
            }
            Event::Peak(peak) => {
                self.note_peak(&peak.device, peak.bytes, peak.step);
                self.peak = Some(*peak);
            }
            Event::Timeline(mut timeline) => {
                timeline.moments.truncate(MOST_MOMENTS);
                self.timeline = Some(*timeline).filter(|timeline| !timeline.moments.is_empty());
            }
            Event::Job(job) => self.take_job(job),
            Event::End(end) => self.take_end(end),
            Event::Unknown => {}
        }
    }

    fn take_sample(&mut self, mut sample: Sample) {
        self.total_ms = sample.ms + if self.samples == WARM_UP_SAMPLES { 0.0 } else { self.total_ms };
        self.samples += 1;
        self.history.record(&sample);
        for device in &sample.devices {
            device.peak.inspect(|&peak| self.note_peak(&device.name, peak, sample.step));
        }
        self.long_step.take_if(|long| long.latest.step <= sample.step);
        self.has_gaps |= !sample.is_counted();
        match &self.last {
            _ if sample.is_counted() => self.counted_step = sample.step,
            Some(last) => carry_counts(last, &mut sample),
            None => {}
        }
        self.last = Some(sample);
    }

    fn take_progress(&mut self, progress: Progress) {
        self.note_peak(&progress.device, progress.peak, progress.step);
        if progress.step > self.steps() {
            self.long_step = Some(LongStep::after(self.long_step.take(), progress));
        }
    }

    fn take_job(&mut self, job: Job) {
        self.history.record_job(&job);
        self.has_had_children |= job.processes.len() > 1;
        if self.largest_job.as_ref().is_none_or(|largest| job.bytes >= largest.bytes) {
            self.largest_job = Some(job.clone());
        }
        self.job = Some(job);
    }

    fn take_end(&mut self, mut end: End) {
        // An exit code tells how the process died, but not of what.
        let earlier = self.end.take().and_then(|earlier| earlier.oom);
        end.oom = end.oom.or(earlier.filter(|_| end.ended.is_death()));
        self.long_step.take_if(|_| !end.ended.is_death());
        self.end = Some(end);
    }

    fn note_peak(&mut self, device: &str, bytes: u64, step: u64) {
        self.highest = self.highest.max(Some((device != "cpu" && bytes > 0, bytes, Reverse(step))));
    }

    /// A site keeps its first definition.
    fn define(&mut self, site: Site) {
        if site.id as usize >= MAX_SITES || self.sites.contains_key(&site.id) {
            return;
        }
        // The nodes of a B-tree that is filled in order are about half empty.
        self.site_bytes += site.heap_size() + 2 * size_of::<(SiteId, Site)>();
        if site.id != ADOPTED {
            let members = self.places.entry(site.place()).or_insert_with_key(|place| {
                self.site_bytes += place.heap_size() + 2 * size_of::<(Place, Vec<SiteId>)>();
                Vec::new()
            });
            self.site_bytes -= members.heap_size();
            members.push(site.id);
            self.site_bytes += members.heap_size();
        }
        self.sites.insert(site.id, site);
    }

    pub(crate) fn places(&self) -> &BTreeMap<Place, Vec<SiteId>> {
        &self.places
    }

    /// The findings, then the suspects.
    pub fn leaks(&self) -> impl Iterator<Item = &Finding> {
        self.diagnosis.findings.iter().chain(&self.diagnosis.suspects)
    }

    /// What it died of, if that was memory.
    pub fn oom(&self) -> Option<&Oom> {
        self.end.as_ref()?.oom.as_ref()
    }

    /// Whether memory ran out, or the kernel killed the run for want of it.
    pub fn has_died_of_memory(&self) -> bool {
        self.end.as_ref().is_some_and(|end| end.ended == Ending::OutOfMemory || end.oom.is_some())
    }

    /// Steps completed.
    pub fn steps(&self) -> u64 {
        self.last.as_ref().map_or(0, |sample| sample.step)
    }

    /// Events taken in. A viewer redraws when this changes.
    pub fn events(&self) -> u64 {
        self.events
    }

    /// The most bytes of tensors at any step's end.
    pub fn peak_bytes(&self) -> Option<u64> {
        Some(self.history.series(Figure::Bytes)?.extent(0, u64::MAX)?.max as u64)
    }

    /// The most that was in use at any moment, on the busiest accelerator or else in the host's tensors.
    pub fn true_peak_bytes(&self) -> Option<u64> {
        self.highest.map(|(_, bytes, _)| bytes)
    }

    /// The bytes and the step of the peak. While that rises, the samples are ahead of what [`Run::peak`] says.
    pub fn latest_peak(&self) -> Option<(u64, u64)> {
        let peak = self.peak.as_ref()?;
        let later = self.highest.filter(|highest| self.end.is_none() && highest.1 > peak.bytes);
        Some(later.map_or((peak.bytes, peak.step), |(_, bytes, Reverse(step))| (bytes, step)))
    }

    /// The mean time of a step, without the first few.
    pub fn ms_per_step(&self) -> Option<f64> {
        let counted = if self.samples > WARM_UP_SAMPLES { self.samples - WARM_UP_SAMPLES } else { self.samples };
        (counted > 0).then(|| self.total_ms / counted as f64)
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        let latest = self.last.heap_size() + self.diagnosis.heap_size() + self.warnings.heap_size();
        let inside = self.peak.heap_size()
            + self.timeline.heap_size()
            + self.long_step.as_ref().map_or(0, |long| long.bytes.heap_bytes());
        let job = self.job.heap_size() + self.largest_job.heap_size();
        self.history.heap_bytes() + self.site_bytes + latest + inside + job
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use leaktop_protocol::event::SiteCounts;

    fn run(samples: impl IntoIterator<Item = Sample>) -> Run {
        let mut run = Run::default();
        samples.into_iter().for_each(|sample| run.apply(Event::Sample(sample)));
        run
    }

    #[test]
    fn dropped_samples_leave_the_rate_as_it_is() {
        let run = run((10..=1_000).step_by(10).map(|step| Sample { step, nodes: 5 * step, ..Sample::default() }));
        assert_eq!(run.history.series(Figure::Nodes).unwrap().slope(200, 799), Some(5.0));
        assert_eq!(run.sample_at(205).map(|sample| sample.nodes), Some(1_000));
    }

    #[test]
    fn a_site_keeps_its_counts_until_a_sample_mentions_it_again() {
        let sites = |step| {
            Vec::from_iter((step % 10 == 0).then_some(SiteCounts { site: 1, bytes: step, ..Default::default() }))
        };
        let run = run((1..=25).map(|step| Sample { step, sites: sites(step), ..Sample::default() }));
        assert_eq!([9, 10, 19, 25].map(|step| run.history.site_counts(&[1], step).bytes), [0, 10, 10, 20]);
    }

    #[test]
    fn an_exit_code_leaves_the_cause_of_death_unless_it_says_that_there_was_no_death() {
        let mut run = Run::default();
        run.apply(Event::End(End { ended: Ending::OutOfMemory, oom: Some(Oom::default()), ..End::default() }));
        run.apply(Event::End(End::new(Ending::Failed, None)));
        assert!(run.oom().is_some() && run.headline().starts_with("OUT OF MEMORY"));
        run.apply(Event::End(End::default()));
        assert_eq!(run.oom(), None);
    }

    #[test]
    fn the_time_per_step_leaves_out_the_warm_up() {
        let sample = |step| Sample { step, ms: if step == 1 { 900.0 } else { 10.0 }, ..Sample::default() };
        assert_eq!([0, 1, 20].map(|steps| run((1..=steps).map(sample)).ms_per_step()), [None, Some(900.0), Some(10.0)]);
    }

    #[test]
    fn memory_stops_growing_even_with_a_new_scalar_on_every_step() {
        let sample = |step| Sample {
            step,
            bytes: step,
            scalars: [(format!("{step:9}"), Some(1.0))].into(),
            ..Sample::default()
        };
        assert_eq!(run((1..=5_000).map(sample)).heap_bytes(), run((1..=30_000).map(sample)).heap_bytes());
    }
}
