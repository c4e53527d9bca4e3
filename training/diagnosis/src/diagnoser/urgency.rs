//! Drives the diagnosis of growth that is about to fill a memory, and its fixes.

use leaktop_protocol::command::FixKind;
use leaktop_protocol::event::{Counts, Sample, SiteCounts};
use leaktop_protocol::site::{Place, SiteId};

use super::{Change, Diagnoser, emergency};
use crate::cases::Stage;
use crate::fixes::{Authority, Context, Fixes, Request};
use crate::subject::Subject;
use crate::urgent::Climb;

/// Within a step nothing can be proven, and an unroll may need all the room. So `auto` waits until only this many
/// more passes would fit, or one part in so many of those so far. A program that trains elsewhere gets twice the margin.
const LAST_PASSES: f64 = 1.5;
const LAST_PARTS: f64 = 32.0;

impl Diagnoser {
    /// Runs `work` with a context whose cases are the urgent ones.
    fn urgently(&mut self, subject: &mut dyn Subject, work: impl FnOnce(&mut Fixes, &mut Context)) {
        let context = self.reviewer.context(subject);
        work(&mut self.fixes, &mut Context { cases: &mut self.urgent.cases, ..context });
    }

    fn fix_urgently(&mut self, emergency: Option<String>, per_pass: bool, subject: &mut dyn Subject) -> Change {
        let cases = self.urgent.cases.all.iter().filter(|case| case.finding.per_pass == per_pass);
        let cases: Vec<_> = cases.filter(|case| !self.reviewer.ignores.covers(&case.finding)).collect();
        let mut change = Change::None;
        for request in self.plans.automatic(&cases, &self.fixes, emergency.as_deref()) {
            self.urgently(subject, |fixes, context| request.carry_out(fixes, context));
            change = Change::Switched;
        }
        change
    }

    /// The work of a step's end.
    pub(super) fn observe_climb(&mut self, sample: &Sample, subject: &mut dyn Subject) -> Change {
        let Self { urgent, reviewer, fixes, .. } = self;
        let climb = urgent.climb_after(sample);
        let is_known = |climb: &Climb| {
            reviewer.cases.any_in(Stage::Growing) && reviewer.cases.growth().bytes >= climb.rate / climb.period / 2.0
        };
        let threat = climb.clone().filter(|climb| climb.is_threat() && !is_known(climb));
        if threat.is_none() && urgent.cases.all.is_empty() {
            return Change::None;
        }
        let before = urgent.outline();
        if let Some(climb) = &threat {
            urgent.observe(climb, &mut reviewer.context(subject));
        }
        let is_used = |sites: &[SiteId]| sites.iter().any(|&site| subject.backward_lag(site).is_some());
        urgent.settle(sample.step, &|sites| reviewer.measured.sites.sum(sites), &is_used, fixes);
        urgent.hand_over(sample.step, &reviewer.cases, climb.is_some());
        let change = if threat.is_some() || urgent.outline() != before { Change::Reviewed } else { Change::None };
        let emergency = threat.and_then(|climb| emergency(&climb.forecast()?));
        change.max(self.fix_urgently(emergency, false, subject))
    }

    /// Whether a climb within a step is worth bringing the counts up to date for.
    pub fn cares_about(&self, climb: &Climb) -> bool {
        climb.is_notable() || climb.is_threat()
    }

    /// Whether such a climb is so near its end that graphs may be cut between passes.
    pub fn is_out_of_room(&self, climb: &Climb) -> bool {
        let margin = if self.reviewer.measured.has_trained { 2.0 } else { 1.0 };
        climb.is_threat() && climb.rises_left() <= margin * LAST_PASSES.max(climb.rises as f64 / LAST_PARTS)
    }

    /// Takes in a climb within a step, between two of its passes.
    pub fn observe_passes(&mut self, climb: &Climb, subject: &mut dyn Subject) -> Change {
        self.urgent.observe(climb, &mut self.reviewer.context(subject));
        let emergency = self.is_out_of_room(climb).then(|| format!("{} was about to be full", climb.memory_name()));
        Change::Reviewed.max(self.fix_urgently(emergency, true, subject))
    }

    /// Follows the piles by the sites that have anything alive, in order.
    pub fn settle_piles(&mut self, live: &[SiteCounts], subject: &dyn Subject) -> Change {
        let counts = |sites: &[SiteId]| {
            let mut sum = Counts::default();
            live.iter().filter(|row| sites.binary_search(&row.site).is_ok()).for_each(|row| sum += row.counts());
            sum
        };
        let is_used = |sites: &[SiteId]| sites.iter().any(|&site| subject.backward_lag(site).is_some());
        let before = self.urgent.outline();
        self.urgent.settle(self.reviewer.measured.step, &counts, &is_used, &mut self.fixes);
        if self.urgent.outline() == before { Change::None } else { Change::Reviewed }
    }

    /// Whether anything has piled up within a step, or would but for a fix.
    pub fn has_piles(&self) -> bool {
        self.urgent.cases.all.iter().any(|case| case.finding.per_pass)
    }

    /// Whether there is such a pile, or one whose fix has yet to show that it works.
    pub fn follows_piles(&self) -> bool {
        self.urgent.cases.all.iter().any(|case| case.finding.per_pass && case.stage != Stage::Stopped)
    }

    /// Whether these places are those of such a pile.
    pub fn is_pile(&self, places: &[Place]) -> bool {
        self.urgent.at(places).is_some_and(|case| case.finding.per_pass)
    }

    pub(super) fn is_urgent(&self, places: &[Place]) -> bool {
        let is_reviewed =
            self.reviewer.cases.all.iter().any(|case| case.is_confirmed() && case.finding.sites == places);
        self.urgent.at(places).is_some() && !is_reviewed
    }

    /// A key needs no proof where the job would die waiting for one.
    pub(super) fn switch_on_urgently(
        &mut self,
        kind: FixKind,
        places: &[Place],
        authority: Authority,
        subject: &mut dyn Subject,
    ) {
        let is_pressing =
            self.urgent.at(places).is_some_and(|case| case.is_confirmed() || !case.finding.fixes.is_empty());
        self.urgently(subject, |fixes, context| match authority {
            Authority::Key if is_pressing => {
                Request::by_key(kind, places, "memory is running out".to_owned()).carry_out(fixes, context)
            }
            _ => fixes.switch_on(kind, places, authority, context),
        });
    }
}
