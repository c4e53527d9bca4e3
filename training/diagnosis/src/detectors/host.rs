//! Finds growth of the heap that tensors and graphs do not explain.

use std::collections::BTreeSet;

use leaktop_protocol::event::Sample;
use leaktop_protocol::finding::{Finding, Growth, Kind, Status};

use super::detector::{Answer, Detector, Progress};
use super::heap_look::Look;
use crate::floor::{Floor, Trend};
use crate::growth::{Counter, Measurements};
use crate::leak::{Leak, Mechanism};
use crate::policy::heap::{
    BYTES_PER_PASS, GARBAGE_BACKOFF, KEPT_PACE, MODULE_BYTES_PER_PARAMETER, OBJECT_BYTES, PACE_WINDOW, PERSISTENCE,
    SLOW_BYTES, SLOW_RATE,
};
use crate::subject::Subject;

#[derive(Clone, Copy, Debug, Default)]
struct Reading {
    step: u64,
    bytes: i64,
}

#[derive(Debug, Default)]
pub struct Host {
    beyond_storages: Floor,
    beyond_objects: Floor,
    latest: Reading,
    /// The heap's last known growth, and the reading up to which it is known to have gone on.
    known_growth: Option<(Trend, Reading)>,
    /// That growth, unless another finding accounts for it.
    leak: Option<Trend>,
    /// The steps that growth must span, once shorter growth has turned out to be garbage.
    span_beyond_garbage: u64,
    look: Option<Look>,
}

fn is_large(rate: f64, steps: u64) -> bool {
    rate >= SLOW_RATE || rate * steps as f64 >= SLOW_BYTES
}

impl Detector for Host {
    fn observe(&mut self, sample: &Sample, program_heap: Option<u64>) {
        let Some(heap) = program_heap else { return };
        let on_host = sample.devices.iter().find(|device| device.name == "cpu");
        let bytes = heap as i64 - on_host.map_or(0, |device| device.tensor_bytes) as i64;
        self.latest = Reading { step: sample.step, bytes };
        self.beyond_storages.observe(sample.step, bytes);
        self.beyond_objects.observe(sample.step, bytes - (sample.nodes + sample.tensors) as i64 * OBJECT_BYTES);
    }

    fn review(&mut self, measured: &Measurements, findings: &[&Finding]) -> Option<Leak> {
        // There are no readings during the look, so the last answer stands.
        if self.look.is_none() {
            let of_kind = |kind| findings.iter().filter(move |finding| finding.kind == kind);
            let is_confirmed = of_kind(Kind::HostGrowth).any(|finding| finding.status != Status::Suspected);
            self.known_growth = match self.regular_growth(measured) {
                Some(trend) => Some((trend, self.latest)),
                None => self
                    .known_growth
                    .filter(|_| is_confirmed)
                    .and_then(|known| self.still_growing(known, measured.span())),
            };
            let parameters: f64 = of_kind(Kind::ParametersGrow).map(|finding| finding.growth_per_step.tensors).sum();
            self.leak = self
                .known_growth
                .map(|(trend, _)| trend)
                .filter(|trend| trend.rate > parameters * MODULE_BYTES_PER_PARAMETER);
        }
        self.leak.map(|_| Leak { mechanism: Mechanism::Host, ..Leak::default() })
    }

    fn judge(&self, _: &BTreeSet<Counter>, _: &Measurements) -> Answer {
        self.leak.map_or(Answer::No, |trend| Answer::of(&[trend], Growth { bytes: trend.rate, ..Growth::default() }))
    }

    fn discount_garbage(&mut self, step: u64, freed: u64) {
        let Some((trend, _)) = self.known_growth else { return };
        let steps = step - trend.since;
        if !is_large(trend.rate - freed as f64 / steps as f64, steps) {
            (self.beyond_storages, self.beyond_objects, self.known_growth) = Default::default();
            self.span_beyond_garbage = GARBAGE_BACKOFF * steps;
        }
    }

    fn begin_look(&mut self, measured: &Measurements) {
        self.look = Some(Look::new(measured));
    }

    fn continue_look(&mut self, measured: &Measurements, subject: &dyn Subject) -> Progress {
        let advanced = self.look.as_mut().zip(subject.objects()).map(|(look, objects)| look.advance(measured, objects));
        let (progress, is_over) = advanced.unwrap_or((Progress::default(), true));
        self.look.take_if(|_| is_over);
        progress
    }

    fn disturbs_heap(&self) -> bool {
        self.look.is_some()
    }

    fn restart(&mut self) {
        *self = Self { look: self.look.take(), leak: self.leak, ..Self::default() };
    }

    fn heap_bytes(&self) -> usize {
        self.beyond_storages.heap_bytes() + self.beyond_objects.heap_bytes()
    }
}

impl Host {
    /// Readings are few and noisy, so a leak that looks irregular for a while is judged by its gain over a longer one.
    fn still_growing(&self, (trend, last): (Trend, Reading), span: u64) -> Option<(Trend, Reading)> {
        let steps = self.latest.step - last.step;
        if steps < span.max((last.step - trend.since) / PACE_WINDOW) {
            return Some((trend, last));
        }
        let rate = (self.latest.bytes - last.bytes) as f64 / steps as f64;
        (rate >= trend.rate * KEPT_PACE).then_some((trend, self.latest))
    }

    fn regular_growth(&self, measured: &Measurements) -> Option<Trend> {
        let (now, span) = (measured.step, measured.span());
        // Each estimate alone can be fooled: by objects that pile up, by objects that go, by storages off the heap.
        let floors = [&self.beyond_objects, &self.beyond_storages, &measured.memory.heap];
        let trends: Option<Vec<_>> = floors.iter().map(|floor| floor.trend(now, span)).collect();
        let since = trends.as_ref()?.iter().map(|trend| trend.since).max()?;
        let trend = trends?.into_iter().min_by(|a, b| a.rate.total_cmp(&b.rate))?;
        let steps = now - since;
        let large = is_large(trend.rate, steps) && steps >= span.max(self.span_beyond_garbage);
        (trend.rate >= BYTES_PER_PASS * measured.passes_per_step() as f64 && trend.persistence >= PERSISTENCE)
            .then_some(Trend { lasting: trend.lasting && large, since, ..trend })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::growth::StepExtras;

    #[derive(Default)]
    struct Reviews {
        host: Host,
        measured: Measurements,
    }

    impl Reviews {
        fn answer(&mut self, step: u64, passes: u64, heap: u64, is_confirmed: bool) -> Answer {
            let (sample, program_heap) = (Sample { step, ..Sample::default() }, Some((1 << 30) + heap));
            self.measured.observe(&sample, StepExtras { held_over: false, program_heap, passes: Some(passes) });
            self.host.observe(&sample, program_heap);
            let finding = Finding { kind: Kind::HostGrowth, status: Status::Growing, ..Finding::default() };
            self.host.review(&self.measured, is_confirmed.then_some(&finding).as_slice());
            self.host.judge(&BTreeSet::new(), &self.measured)
        }
    }

    /// The steps at which the heap counts as leaking, when it is read at every fourth.
    fn leaking_steps(passes_per_step: u64, heap: impl Fn(u64) -> u64) -> Vec<u64> {
        let (mut reviews, mut is_confirmed) = (Reviews::default(), false);
        let is_leaking = |&step: &u64| {
            is_confirmed = match reviews.answer(step, passes_per_step, heap(step), is_confirmed) {
                Answer::No => false,
                Answer::TooEarly(_) => is_confirmed,
                Answer::Yes(_) => true,
            };
            is_confirmed
        };
        (4..=600).step_by(4).filter(is_leaking).collect()
    }

    #[test]
    fn a_confirmed_leak_outlasts_an_uneven_stretch() {
        let steps = leaking_steps(1, |step| 2000 * if (200..230).contains(&step) { 200 } else { step });
        assert!(steps[0] <= 60);
        assert_eq!(steps, (steps[0]..=600).step_by(4).collect::<Vec<_>>());
    }

    #[test]
    fn a_heap_that_levels_off_is_cleared() {
        let steps = leaking_steps(1, |step| 2000 * step.min(200));
        assert!((200..=260).contains(steps.last().unwrap()), "{steps:?}");
    }

    #[test]
    fn slow_growth_is_a_leak_only_once_it_has_outgrown_a_small_cache() {
        assert_eq!(leaking_steps(1, |step| 800 * step.min(200)), [0_u64; 0]);
        assert!((320..=340).contains(&leaking_steps(1, |step| 800 * step)[0]));
    }

    /// Whether growth outlasts the collector, and how often that runs. A jump hides each collection from the readings.
    fn beside_garbage(leak_per_step: u64) -> (bool, u32) {
        let (mut reviews, mut collected_at, mut collections) = (Reviews::default(), 0, 0);
        for step in (4..=2000).step_by(4) {
            if let Answer::Yes(_) = reviews.answer(step, 1, (3000 + leak_per_step) * step, false) {
                reviews.host.discount_garbage(step, 3000 * (step - std::mem::replace(&mut collected_at, step)));
                collections += 1;
                if reviews.host.known_growth.is_some() {
                    return (true, collections);
                }
            }
        }
        (false, collections)
    }

    #[test]
    fn garbage_is_collected_ever_more_rarely_and_hides_no_leak() {
        assert_eq!(beside_garbage(0), (false, 5));
        assert_eq!(beside_garbage(5000), (true, 1));
        assert!(beside_garbage(1000).0);
    }

    #[test]
    fn numbers_logged_in_each_of_many_passes_are_no_leak() {
        assert_eq!(leaking_steps(20, |step| 20 * 200 * step), [0_u64; 0]);
    }
}
