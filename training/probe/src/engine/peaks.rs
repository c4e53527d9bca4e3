//! Keeps the census of the highest peak: takes it when a record is set, labels it, and has it sent.

use std::time::{Duration, Instant};

use leaktop_diagnosis::census::Census;
use leaktop_diagnosis::timeline::RawTimeline;

use super::process::Process;
use crate::census::{Allowance, Count, LEAP, Labeller, Occasion, take_timeline};
use crate::observer::meter::{Moment, Usage};
use crate::observer::nursery::Batch;
use crate::shim::Device;

/// A peak that keeps changing is sent this often.
const REFRESH: Duration = Duration::from_millis(500);
/// A timeline is much larger, so it is sent only this often, unless its step has doubled or its peak has leapt.
const TIMELINE_REFRESH: Duration = Duration::from_secs(5);
/// A census is partial if 1/N of its bytes were made untraced.
const PARTIAL: u64 = 32;

pub struct Peaks {
    /// Taken in this step, and yet to be labelled for good.
    pending: Option<Count>,
    latest: Option<Census>,
    /// The device and the record of the last count.
    counted: Option<(Device, (u64, Moment))>,
    /// Whether much of that count was made untraced, so that a step that peaks as high should replace it.
    is_partial: bool,
    allowance: Allowance,
    began: Instant,
    /// Whether the viewer lacks the latest count, and the bytes and time of what it has.
    is_news: bool,
    sent: Option<(u64, Instant)>,
    /// The step and the operators of the timeline that the viewer has, with its bytes and its time.
    sent_timeline: Option<((u64, u64), u64, Instant)>,
}

impl Default for Peaks {
    fn default() -> Self {
        let (pending, latest, counted, is_partial, allowance, is_news, sent, sent_timeline) = Default::default();
        Self { pending, latest, counted, is_partial, allowance, began: Instant::now(), is_news, sent, sent_timeline }
    }
}

/// Takes a census at once, as for a failure.
pub fn census_now(process: &Process, device: Device, moment: Moment, in_use: u64) -> Census {
    let count = Count::take(device, moment, in_use, &process.ledger, &process.observer.nursery);
    label(process, &count, Occasion::WithinStep)
}

fn label(process: &Process, count: &Count, occasion: Occasion) -> Census {
    let mut labeller = Labeller::new(process.observer.runtime.model());
    if let Some(held) = process.observer.gate.hold(Duration::ZERO) {
        labeller.ask_tensors(&process.ledger, &held);
    }
    let census = labeller.label(count, occasion);
    let timeline = take_timeline(count.device, &process.ledger, &labeller);
    let (step, starts_late) = (process.ledger.step(), !process.is_traced_from_start);
    Census { timeline: RawTimeline { step, starts_late, ..timeline }, ..census }
}

impl Peaks {
    fn paid<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let began = Instant::now();
        let result = work(self);
        self.allowance.charge(began.elapsed().as_secs_f64());
        result
    }

    /// The busiest device is at a record.
    pub fn count(&mut self, process: &Process) {
        let Some(Usage { device, candidate: record, .. }) = process.observer.meter.busiest() else { return };
        let earlier = self.counted.filter(|counted| counted.0 == device).map(|counted| counted.1).unwrap_or_default();
        if !self.allowance.allows(self.began.elapsed().as_secs_f64(), record.0, earlier.0) {
            return;
        }
        self.paid(|peaks| {
            let count = Count::take(device, record.1, record.0, &process.ledger, &process.observer.nursery);
            let record = process.observer.meter.census_taken(device, (count.bytes, count.untraced), earlier);
            if record.0 > earlier.0 || (peaks.is_partial && count.untraced < count.bytes / PARTIAL) {
                peaks.is_partial = count.untraced >= count.bytes / PARTIAL && count.untraced > 0;
                let record = if record.0 > earlier.0 { record } else { earlier };
                (peaks.pending, peaks.counted, peaks.is_news) = (Some(count), Some((device, record)), true);
            }
        });
    }

    /// Training has ended, so a last census holds nothing up.
    pub fn forgive_debt(&mut self) {
        self.allowance = Allowance::default();
    }

    /// Call it before a batch is let go. By the step's end, `zero_grad` may have freed what it tells of.
    pub fn note_gradients(&mut self, batch: &Batch) {
        if let Some(count) = &mut self.pending {
            count.gradients.extend(batch.gradients.iter().map(|&(leaf, gradient)| (gradient, leaf)));
        }
    }

    pub fn release_dead(&mut self) {
        self.pending.iter_mut().for_each(Count::release_dead);
    }

    pub fn end_step(&mut self, process: &Process) {
        if let Some(count) = self.pending.take() {
            self.latest = Some(self.paid(|_| label(process, &count, Occasion::StepEnded)));
            self.is_news = true;
            if self.is_partial {
                process.observer.meter.ask_for_census(count.device);
            }
        }
    }

    /// Whether a peak of this step should be sent before the step ends, since the kernel may kill the job in it.
    pub fn is_overdue(&self) -> bool {
        self.pending.is_some() && self.is_news && self.allowance.has_credit() && self.is_due()
    }

    pub fn label_for_now(&mut self, process: &Process) {
        self.paid(|peaks| {
            let census = peaks.pending.as_ref().map(|count| label(process, count, Occasion::WithinStep));
            peaks.latest = census.or(peaks.latest.take());
        });
    }

    fn is_due(&self) -> bool {
        self.sent.is_none_or(|(_, at)| at.elapsed() >= REFRESH)
    }

    /// The latest census with the record's own bytes, if the viewer should have it now.
    pub fn take_news(&mut self, process: &Process, is_last: bool) -> Option<Census> {
        let sites = &process.observer.sites;
        if !(is_last || self.is_due() && sites.are_described()) {
            return None;
        }
        let census = self.latest.as_ref()?;
        let device = self.counted?.0;
        let record = process.observer.meter.all().into_iter().find(|usage| usage.device == device)?.record;
        let has_risen = self.pending.is_none() && self.sent.is_some_and(|(bytes, _)| record.0 > bytes);
        (std::mem::take(&mut self.is_news) || has_risen).then(|| {
            self.sent = Some((record.0, Instant::now()));
            // A record that has had no census of its own goes by the last one, and by its line if it is about as high.
            let is_later = record.0 > census.bytes && record.1.step != census.step;
            let has_leapt = is_later && record.0 > census.bytes + census.bytes / LEAP;
            let step = if is_later { record.1.step } else { census.step };
            let site = if has_leapt { record.1.site } else { census.site };
            Census { bytes: record.0, step, site, ..census.without_timeline() }
        })
    }

    /// The latest census, if the viewer should have its timeline now.
    pub fn take_timeline_news(&mut self, process: &Process, is_last: bool) -> Option<&Census> {
        let census = self.latest.as_ref().filter(|census| !census.timeline.moments.is_empty())?;
        let reach = (census.timeline.step, census.timeline.operators);
        let is_due = self.sent_timeline.is_none_or(|(sent, bytes, at)| {
            let has_leapt = reach.0 >= 2 * sent.0 || census.bytes > bytes + bytes / LEAP;
            sent != reach && (is_last || at.elapsed() >= if has_leapt { REFRESH } else { TIMELINE_REFRESH })
        });
        (is_due && (is_last || process.observer.sites.are_described())).then(|| {
            self.sent_timeline = Some((reach, census.bytes, Instant::now()));
            census
        })
    }

    pub fn latest(&self) -> Option<&Census> {
        self.latest.as_ref()
    }

    pub fn heap_bytes(&self) -> usize {
        self.latest.as_ref().map_or(0, Census::heap_bytes)
    }
}
