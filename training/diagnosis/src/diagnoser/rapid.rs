//! Drives the diagnosis of growth that would fill a memory before a trend could show: within one step, or a few.

use leaktop_protocol::event::{Counts, Sample, SiteCounts, Tracing};
use leaktop_protocol::site::{Place, SiteId};

use super::{Change, Diagnoser, emergency};
use crate::advice::passes;
use crate::cases::{Case, Stage};
use crate::explain::rapid::explain;
use crate::forecast;
use crate::policy::rapid::{LAST_PASSES, LAST_PASSES_DIVISOR};
use crate::series::{Measurements, Pace, RapidGrowth, RapidSeries};
use crate::subject::Subject;

#[derive(Debug, Default)]
pub struct RapidState {
    series: RapidSeries,
    /// From step to step, as of the last step's end.
    pub latest: Option<RapidGrowth>,
    /// The growth that was last examined, and the step in which it was.
    examined: Option<(RapidGrowth, u64)>,
}

impl RapidState {
    /// Whether a snapshot could tell more than the last one did. Unexplained growth must first have risen by a quarter.
    fn is_worth_snapshot(&self, growth: &RapidGrowth, step: u64, has_suspect: bool) -> bool {
        self.examined.as_ref().is_none_or(|(last, at)| {
            let is_same =
                last.per_pass == growth.per_pass && (*at == step || !last.per_pass) && growth.rises >= last.rises;
            !is_same || growth.rises > last.rises + if has_suspect { 0 } else { last.rises / 4 }
        })
    }
}

impl Diagnoser {
    /// The case of this kind of rapid growth that no fix has touched.
    fn open_rapid_case(&mut self, per_pass: bool) -> Option<&mut Case> {
        let is_it =
            |case: &&mut Case| case.rapid.is_some() && case.finding.per_pass == per_pass && case.switched_at.is_none();
        self.cases.all.iter_mut().find(is_it)
    }

    pub(super) fn rapid_case_at(&self, places: &[Place]) -> Option<&Case> {
        self.cases
            .all
            .iter()
            .find(|case| case.rapid.is_some() && case.finding.sites.iter().any(|it| places.contains(it)))
    }

    /// Takes in notable growth. A snapshot is taken if its cause is unknown, or has to be confirmed.
    fn take_rapid(&mut self, growth: &RapidGrowth, subject: &mut dyn Subject) {
        let (step, open) = (self.measured.step, self.open_rapid_case(growth.per_pass).map(|case| case.is_confirmed()));
        let is_settled = open.is_some_and(|is_confirmed| is_confirmed || !growth.is_threat());
        if !is_settled && self.rapid.is_worth_snapshot(growth, step, open.is_some()) {
            self.rapid.examined = Some((growth.clone(), step));
            self.explain_rapid(growth, growth.is_threat(), subject);
        } else if let Some(case) = self.open_rapid_case(growth.per_pass).filter(|_| is_settled) {
            (case.rapid, case.has_trend) = (Some(growth.clone()), true);
            case.forget_advice();
            self.settle(|_| false, subject);
        }
    }

    /// Opens or updates the case behind some rapid growth. Its holder is searched for once it is a threat.
    pub(super) fn explain_rapid(&mut self, growth: &RapidGrowth, is_threat: bool, subject: &mut dyn Subject) {
        self.catch_up_on_sites(subject);
        let Some(snapshot) = subject.snapshot() else { return };
        let Some((leak, per_step)) = explain(growth, &snapshot, &self.sites) else { return };
        // Backward has run through an unroll or an episode before. One that does not fit is too large, but no leak.
        if growth.per_pass && leak.is_graph() && leak.culprits.iter().any(|&site| subject.backward_lag(site).is_some())
        {
            return;
        }
        let Self { cases, sites, measured, .. } = self;
        let ids = cases.take_leaks(vec![leak], &snapshot, sites, measured);
        let is_it = |case: &Case| ids.contains(&case.finding.id) && case.switched_at.is_none();
        let Some(case) = cases.all.iter_mut().find(|case| is_it(case)) else { return };
        let steps = if growth.per_pass { 0 } else { (growth.rises as f64 * growth.period) as u64 };
        let since = snapshot.step.saturating_sub(steps);
        (case.rapid, case.finding.per_pass, case.finding.since_step) = (Some(growth.clone()), growth.per_pass, since);
        case.set_pace(Some(Pace { per_step, since, period: growth.period as u64, is_lasting: false }));
        case.is_threat = is_threat;
        case.course.began(growth.gain(), growth.per_pass);
        if is_threat {
            cases.search(&ids, subject.objects(), (&snapshot, sites), measured);
        }
        self.settle(is_it, subject);
        // A threat in this step is confirmed in this step, which has not been counted yet.
        for case in self.cases.all.iter_mut().filter(|case| is_it(case)) {
            case.finding.confirmed_step = case.finding.confirmed_step.map(|step| step.max(since));
        }
    }

    /// Growth from step to step that is about to fill a memory, and that no known leak accounts for.
    pub(super) fn new_threat(&self) -> Option<&RapidGrowth> {
        let threat = self.rapid.latest.as_ref().filter(|growth| growth.is_threat())?;
        let leaks = self.cases.rising().into_iter().filter(|case| case.is_confirmed() && case.rapid.is_none());
        (2.0 * leaks.map(|case| case.rate.bytes).sum::<f64>() < threat.rate / threat.period).then_some(threat)
    }

    /// The work of a step's end.
    pub(super) fn observe_rapid(&mut self, sample: &Sample, subject: &mut dyn Subject) -> Change {
        self.rapid.latest = self.rapid.series.observe(sample);
        let is_climbing = self.rapid.latest.is_some();
        for case in self.cases.all.iter_mut().filter(|case| case.rapid.is_some()) {
            case.has_trend &= is_climbing && !case.finding.per_pass;
        }
        if sample.tracing == Some(Tracing::Off) {
            return Change::None;
        }
        let threat = self.new_threat().cloned();
        let change = self.settle_passes(|measured, sites| measured.sites.sum(sites), subject);
        let Some(threat) = threat else { return change };
        self.take_rapid(&threat, subject);
        let emergency = forecast::of_rapid(&threat).as_ref().and_then(emergency);
        let requests = self.automatic(|case| case.rapid.is_some() && !case.finding.per_pass, emergency);
        Change::Reviewed.max(self.carry_out(requests, subject))
    }

    /// Whether growth within a step is worth bringing the counts up to date for.
    pub fn cares_about(&self, growth: &RapidGrowth) -> bool {
        growth.is_notable() || growth.is_threat()
    }

    /// Whether such growth is so near its end that graphs may be cut between passes.
    pub fn is_out_of_room(&self, growth: &RapidGrowth) -> bool {
        // In a program that trains elsewhere, these graphs are less likely to be needed.
        let margin = if self.measured.has_trained { 2.0 } else { 1.0 };
        growth.is_threat() && growth.rises_left() <= margin * LAST_PASSES.max(growth.rises as f64 / LAST_PASSES_DIVISOR)
    }

    /// Takes in growth within a step, between two of its passes.
    pub fn observe_passes(&mut self, growth: &RapidGrowth, subject: &mut dyn Subject) -> Change {
        self.take_rapid(growth, subject);
        let emergency = self.is_out_of_room(growth).then(|| format!("{} was about to be full", growth.memory_name()));
        let requests = self.automatic(|case| case.finding.per_pass, emergency);
        Change::Reviewed.max(self.carry_out(requests, subject))
    }

    /// Follows growth within a step by the sites that have anything alive.
    pub fn count_passes(&mut self, live: &[SiteCounts], subject: &mut dyn Subject) -> Change {
        let counts = |_: &_, sites: &[SiteId]| {
            let mut sum = Counts::default();
            live.iter().filter(|row| sites.binary_search(&row.site).is_ok()).for_each(|row| sum += row.counts());
            sum
        };
        self.settle_passes(counts, subject)
    }

    /// A step may never end, so growth within one is judged at once: by its fix, or by being given back.
    fn settle_passes(
        &mut self,
        counts: impl Fn(&Measurements, &[SiteId]) -> Counts,
        subject: &mut dyn Subject,
    ) -> Change {
        if !self.has_growth_per_pass() {
            return Change::None;
        }
        let outline = |cases: &[Case]| Vec::from_iter(cases.iter().map(|case| (case.finding.id, case.stage)));
        let before = outline(&self.cases.all);
        let Self { cases, fixes, measured, language, .. } = self;
        cases.all.retain_mut(|case| {
            let Some(growth) = case.rapid.clone().filter(|growth| growth.per_pass) else { return true };
            let now = counts(measured, &case.finding.members);
            case.count(now);
            if case.switched_at.is_some() && now.nodes as f64 <= case.most.nodes as f64 + 2.0 * case.pace.per_step.nodes
            {
                fixes.has_held(case.finding.id);
            }
            if case.switched_at.is_some() || 2 * now.bytes >= case.most.bytes {
                return true;
            }
            let is_used = case.finding.members.iter().any(|&site| subject.backward_lag(site).is_some());
            cases.outcomes.add(case.finding.places(), passes::released(&case.finding, &growth, is_used, *language));
            let reason = if is_used { "backward has used its graphs" } else { "its memory was given back" };
            cases.outcomes.withdraw(
                case.finding.clone(),
                case.is_ignored || !case.is_confirmed(),
                reason,
                measured.step,
            );
            false
        });
        self.settle(|case| case.finding.per_pass && case.switched_at.is_some(), subject);
        if outline(&self.cases.all) == before { Change::None } else { Change::Reviewed }
    }

    /// Whether anything has piled up within a step, or would but for a fix.
    pub fn has_growth_per_pass(&self) -> bool {
        self.cases.all.iter().any(|case| case.finding.per_pass)
    }

    /// Whether there is such growth, or a fix of it that has yet to show that it works.
    pub fn follows_passes(&self) -> bool {
        self.cases.all.iter().any(|case| case.finding.per_pass && case.stage != Stage::Stopped)
    }

    /// Whether these places are those of such growth.
    pub fn grows_per_pass(&self, places: &[Place]) -> bool {
        self.rapid_case_at(places).is_some_and(|case| case.finding.per_pass)
    }
}
