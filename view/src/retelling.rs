//! Turns a run back into events, for a viewer that comes late.

use std::collections::{BTreeMap, BTreeSet};

use leaktop_protocol::event::{Counts, Event, Sample, SiteCounts};
use leaktop_protocol::job::Job;

use crate::history::Figure;
use crate::run::Run;

impl Run {
    /// The events that bring a viewer who has seen `seen` steps up to date. The past is as thin as the history is.
    pub fn retell(&self, seen: u64) -> Vec<Event> {
        let mut events = Vec::from_iter(self.start.clone().map(Event::Start));
        events.extend(self.sites.values().cloned().map(Event::Site));
        events.extend(self.past_samples(seen).into_iter().map(Event::Sample));
        events.extend(self.past_jobs(seen).into_iter().map(Event::Job));
        events.extend(self.peak.clone().map(|peak| Event::Peak(Box::new(peak))));
        events.extend(self.timeline.clone().map(|timeline| Event::Timeline(Box::new(timeline))));
        events.extend(self.long_step.as_ref().map(|step| Event::Progress(step.latest.clone())));
        events.extend([Event::Diagnosis(Box::new(self.diagnosis.clone())), Event::Paused { paused: self.paused }]);
        events.extend(self.warnings.iter().cloned().map(|text| Event::Warning { text }));
        events.extend(self.end.clone().map(Event::End));
        events
    }

    fn steps_of(&self, figure: Figure, seen: u64) -> impl Iterator<Item = u64> {
        self.history.series(figure).into_iter().flat_map(|series| series.steps()).filter(move |&step| step > seen)
    }

    fn past_samples(&self, seen: u64) -> Vec<Sample> {
        // The time differs on every step, so its series has all the steps that are kept.
        let steps = self.steps_of(Figure::Millis, seen).chain(Some(self.steps()).filter(|&last| last > seen));
        let mut changed: BTreeMap<_, _> = steps.map(|step| (step, BTreeSet::new())).collect();
        for &site in self.sites.keys() {
            for step in self.history.site_steps(site).filter(|&step| step > seen) {
                changed.range_mut(step..).next().map(|(_, sites)| sites.insert(site));
            }
        }
        let sample = |(step, sites): (u64, BTreeSet<_>)| {
            let counts = |site| {
                let Counts { tensors, bytes, nodes } = self.history.site_counts(&[site], step);
                SiteCounts { site, tensors, bytes, nodes }
            };
            Some(Sample { sites: sites.into_iter().map(counts).collect(), ..self.sample_at(step)? })
        };
        changed.into_iter().filter_map(sample).collect()
    }

    /// Only the largest and the latest have their processes.
    fn past_jobs(&self, seen: u64) -> Vec<Job> {
        let (Some(largest), Some(sums)) = (&self.largest_job, self.history.series(Figure::Job)) else {
            return Vec::new();
        };
        let past = |step| Some(Job { step, bytes: sums.at(step)? as u64, processes: Vec::new() });
        let smaller = self.steps_of(Figure::Job, seen).filter_map(past).filter(|job| job.bytes < largest.bytes);
        let mut jobs: Vec<_> = smaller.chain(Some(largest.clone()).filter(|job| job.step >= seen)).collect();
        jobs.sort_by_key(|job| job.step);
        jobs.extend(self.job.clone());
        jobs
    }
}

#[cfg(test)]
mod tests {
    use leaktop_protocol::site::Site;

    use super::*;

    #[test]
    fn a_late_viewer_gets_the_whole_of_a_long_run_in_few_events_and_can_catch_up_again() {
        let (mut run, mut late) = (Run::default(), Run::default());
        [1, 2].into_iter().for_each(|id| run.apply(Event::Site(Site { id, ..Site::default() })));
        for (seen, last) in [(0, 30_000), (30_000, 31_000)] {
            for step in seen + 1..=last {
                let site = |site| SiteCounts { site, nodes: 3 * step, ..SiteCounts::default() };
                let sites = [site(1)].into_iter().chain((step == 777).then(|| site(2))).collect();
                run.apply(Event::Sample(Sample { step, ms: step as f64, bytes: 7 * step, sites, ..Sample::default() }));
            }
            let events = run.retell(seen);
            assert!(events.len() < 2_100);
            events.into_iter().for_each(|event| late.apply(event));
            assert_eq!(late.sample_at(last), run.sample_at(last));
            assert_eq!([1, 2].map(|site| late.history.site_counts(&[site], last).nodes), [3 * last, 3 * 777]);
        }
        assert!(late.history.first_step() < Some(100));
        assert!((late.history.series(Figure::Bytes).unwrap().slope(1_000, 31_000).unwrap() - 7.0).abs() < 0.1);
    }
}
