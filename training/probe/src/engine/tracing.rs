//! The steps that are not traced, and the switch between them and the others.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use leaktop_diagnosis::census::Census;
use leaktop_diagnosis::post_mortem::Untraced;
use leaktop_diagnosis::{Change, StepExtras};
use leaktop_protocol::event::{Counts, Sample, Tracing};
use leaktop_protocol::site::ADOPTED;

use super::{Annotations, Engine};
use crate::counters;
use crate::observer::meter::Moment;
use crate::shim::{self, Device};

/// A post-mortem speaks of what was not traced only if that is 1/N of the memory in use.
const NOTABLE_PARTS: u64 = 16;

/// How the step that is under way was to be traced.
pub struct Plan {
    pub tracing: Tracing,
    /// Without the counters, every step must be traced.
    pub can_count: bool,
    /// The steps in a row that have not been traced.
    gap: u64,
}

impl Plan {
    pub fn new(is_held: bool, can_count: bool) -> Self {
        Self { tracing: if is_held { Tracing::Held } else { Tracing::On }, can_count, gap: 0 }
    }
}

impl Engine {
    /// How the step that is under way has been traced.
    pub(super) fn tracing(&self) -> Tracing {
        let has_resumed = self.plan.tracing == Tracing::Off && self.process.observer.switch.is_tracing();
        if has_resumed { Tracing::Spot } else { self.plan.tracing }
    }

    /// Ends a step by the counters alone.
    pub(super) fn pass_over_step(&mut self, ended: Instant, annotations: Annotations) {
        self.plan.gap += 1;
        // The ledger's references keep the shells of the dead. Most die at once, and the rest ever more slowly.
        if self.plan.gap.is_power_of_two() {
            self.process.sweep_after_gap();
            self.process.observer.held_over.follow(None);
        }
        self.counts.end_step(&self.process, false);
        if self.is_repeat(ended, &annotations) {
            return self.repeat_step(ended, annotations);
        }
        self.diagnose_repeats();
        let (sample, extras) = self.read_gauges(ended, annotations, Tracing::Off);
        let moment = Moment { step: sample.step, ..Moment::default() };
        let peak = |&(device, _): &(Device, u64)| {
            let estimate = |record| self.counts.peak(device, record);
            let usage = (device, self.counts.totals.on(device), shim::allocator(device));
            (device, self.process.observer.meter.pass_over_step(usage, moment, estimate))
        };
        let peaks =
            Vec::from_iter(self.counts.reading.peaks.iter().filter(|peak| self.counts.is_in_use(peak.0)).map(peak));
        let sample = Sample { devices: self.sample_devices(&peaks, sample.host_free), ..sample };
        self.report_step(sample, extras, Change::None);
    }

    /// The sample of a step without its devices and sites, and what else there is to tell of it.
    pub(super) fn read_gauges(
        &mut self,
        ended: Instant,
        annotations: Annotations,
        tracing: Tracing,
    ) -> (Sample, StepExtras) {
        let Annotations { scalars, passes, has_replayed_training, warnings } = annotations;
        warnings.into_iter().for_each(|text| self.warn(text));
        let ledger = &self.process.ledger;
        let Counts { tensors, bytes, nodes } = self.counts.totals.counts;
        let objects = (ledger.len() as u64).max(tensors + nodes);
        let (sample, heap) = self.gauges.read(ledger.step(), ended, objects, tracing != Tracing::Off);
        let backward_nodes = self.counts.nodes_run;
        let untraced = self.counts.reading.untraced.counts;
        let mut without_site = untraced;
        without_site += ledger.tally.site(ADOPTED).counts();
        let extras = StepExtras {
            program_heap: heap.map(|heap| heap.saturating_sub(self.own_heap_bytes() as u64)),
            passes,
            has_replayed_training,
            counted: self.counts.reading.all.counts,
            untraced,
            without_site,
            ..StepExtras::default()
        };
        (Sample { tensors, bytes, nodes, backward_nodes, scalars, tracing: Some(tracing), ..sample }, extras)
    }

    /// Turns tracing on or off for the next step.
    pub(super) fn plan_tracing(&mut self) {
        let (wanted, observer) = (self.diagnoser.tracing(), &self.process.observer);
        // The gate keeps nothing out that is not traced, so a fix waits for a step that is. Taint must be followed too.
        let is_needed = !self.plan.can_count || self.inbox.has_put_off() || observer.taint.is_on();
        let calls = observer.runtime.interpreter.as_ref().map(|interpreter| &interpreter.module_calls);
        let is_skipped = wanted == Tracing::Off && !is_needed && calls.is_none_or(|calls| calls.find_steps_untraced());
        self.plan.tracing = if wanted == Tracing::Off && !is_skipped { Tracing::On } else { wanted };
        self.process.is_traced_from_start = !is_skipped;
        self.process.ledger.has_gaps |= is_skipped;
        if let Some(held) = (is_skipped && self.plan.gap == 0).then(|| observer.gate.hold(Duration::ZERO)).flatten() {
            self.process.ledger.begin_gap(&held);
        }
        observer.switch.set_tracing(!is_skipped);
        if !is_skipped {
            self.resume_after_gap();
        }
    }

    pub(super) fn resume_after_gap(&mut self) {
        if self.plan.gap > 0 {
            self.resume();
        }
    }

    /// Brings the ledger and the meter up to date, as tracing begins again.
    pub(super) fn resume(&mut self) {
        self.plan.gap = 0;
        self.process.sweep_after_gap();
        let (ledger, observer) = (&self.process.ledger, &self.process.observer);
        let moment = Moment { step: observer.step.load(Relaxed) + 1, ..Moment::default() };
        observer.meter.settle(&ledger.tally.totals, moment, observer.runtime.starts_late);
    }

    /// Makes the best of the census of a death, if much of it was made untraced.
    pub(super) fn complete(&self, census: &mut Census, device: Device) -> Untraced {
        if counters::book().untraced_bytes(device) * NOTABLE_PARTS <= census.bytes {
            return Untraced::None;
        }
        if self.plan.tracing != Tracing::Off {
            return Untraced::Earlier;
        }
        let attributed = |census: &Census| census.rows.iter().map(|row| row.bytes).sum::<u64>();
        let says_more = |peak: &&Census| {
            peak.device == census.device && (attributed(census)..=census.bytes).contains(&attributed(peak))
        };
        let peak = self.peaks.latest().filter(says_more);
        peak.inspect(|peak| census.rows.clone_from(&peak.rows));
        Untraced::Fatal(peak.map(|peak| peak.step))
    }
}
