//! What light mode adds to the engine: steps that are not traced, and the switch between them and the others.

use std::time::{Duration, Instant};

use leaktop_diagnosis::census::Census;
use leaktop_diagnosis::post_mortem::Untraced;
use leaktop_diagnosis::{Change, StepExtras};
use leaktop_protocol::event::{Sample, Tracing};

use super::{Annotations, Engine};
use crate::observer::meter::Moment;
use crate::shim::Device;

/// Between traced steps only the job's other processes and the forecast change, so the diagnosis is put together this often.
const NEWS_EVERY: Duration = Duration::from_millis(100);

pub struct Light {
    /// Of the step that is under way.
    pub plan: Tracing,
    has_skipped: bool,
    /// The resident memory that is no tensor's, from before any step was skipped.
    other_resident: u64,
    told_at: Instant,
}

impl Default for Light {
    fn default() -> Self {
        Self { plan: Tracing::On, has_skipped: false, other_resident: 0, told_at: Instant::now() }
    }
}

impl Engine {
    /// How the step that is under way has been traced.
    pub(super) fn tracing(&self) -> Option<Tracing> {
        let plan = self.light.as_ref()?.plan;
        Some(if plan == Tracing::Off && self.process.observer.ticks.is_tracing() { Tracing::Spot } else { plan })
    }

    /// Ends a step of which nothing is known but what the allocators and the system say.
    pub(super) fn pass_over_step(&mut self, ended: Instant, annotations: Annotations) {
        let moment = Moment { step: self.process.ledger.step(), ..Moment::default() };
        let peaks = self.process.observer.meter.pass_over_step(moment);
        let (sample, program_heap) = self.read_gauges(ended, annotations.warnings);
        let devices = self.sample_devices(&peaks, sample.host_free);
        let sample = Sample { scalars: annotations.scalars, devices, tracing: Some(Tracing::Off), ..sample };
        self.send_sample(&sample);
        if !peaks.is_empty() {
            self.send_peak(false);
        }
        self.take_job_report();
        let change =
            self.diagnoser.observe(&sample, StepExtras { program_heap, ..StepExtras::default() }, &mut self.process);
        self.last = Some(sample);
        if let Some(light) =
            self.light.as_mut().filter(|light| change != Change::None && ended >= light.told_at + NEWS_EVERY)
        {
            light.told_at = ended;
            self.send_news(change);
        }
    }

    /// Turns tracing on or off for the next step.
    pub(super) fn plan_tracing(&mut self, now: Instant) {
        let (Some(light), Some(wanted), Some(last)) = (&mut self.light, self.diagnoser.tracing(), &self.last) else {
            return;
        };
        let observer = &self.process.observer;
        // The gate keeps nothing out that is not traced, so a fix waits for a step that is. Taint must be followed too.
        let is_needed = self.inbox.has_put_off() || observer.taint.is_on();
        let calls = observer.runtime.interpreter.as_ref().map(|interpreter| &interpreter.module_calls);
        let is_skipped = wanted == Tracing::Off && !is_needed && calls.is_none_or(|calls| calls.find_steps_untraced());
        let is_stretch = |plan| matches!(plan, Tracing::On | Tracing::Held);
        if is_stretch(wanted) && !is_stretch(light.plan) {
            self.gauges.restart_pace(last.step);
        }
        light.plan = if wanted == Tracing::Off && !is_skipped { Tracing::Spot } else { wanted };
        if !light.has_skipped {
            let tensors = self.process.ledger.tally.device_bytes.get(&Device::HOST).copied().unwrap_or(0);
            light.other_resident = last.rss.unwrap_or(0).saturating_sub(tensors);
        }
        light.has_skipped |= is_skipped;
        observer.ticks.end_step(now, last.rss, last.host_free);
        observer.ticks.set_tracing(!is_skipped);
    }

    /// Makes the best of the census of a death that steps without tracing have led to. `most` is the step's peak.
    pub(super) fn complete(&self, census: &mut Census, most: u64, rss: Option<u64>) -> Untraced {
        let Some(light) = self.light.as_ref().filter(|light| light.has_skipped) else { return Untraced::None };
        let on_host = rss.filter(|_| census.device == "cpu").map(|rss| rss.saturating_sub(light.other_resident));
        census.bytes = census.bytes.max(on_host.unwrap_or(0));
        if light.plan != Tracing::Off {
            return Untraced::Earlier;
        }
        // With no operator to notice the failure, much may have been unwound since.
        census.bytes = census.bytes.max(if census.site.is_none() { most } else { 0 });
        let attributed = |census: &Census| census.rows.iter().map(|row| row.bytes).sum::<u64>();
        let says_more = |peak: &&Census| {
            peak.device == census.device && (attributed(census)..=census.bytes).contains(&attributed(peak))
        };
        let peak = self.peaks.latest().filter(says_more);
        peak.inspect(|peak| census.rows.clone_from(&peak.rows));
        Untraced::Fatal(peak.map(|peak| peak.step))
    }
}
