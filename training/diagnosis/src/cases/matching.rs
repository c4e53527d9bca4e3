//! Matches the leaks of a snapshot to the cases that are open, and has their holders searched for.

use leaktop_protocol::site::{Place, Site, SiteId};

use super::merging::{self, Found};
use super::{Case, Cases, Series};
use crate::explain::{Blame, Leak};
use crate::holder::{Ownership, Search};
use crate::series::{Measurements, Pace};
use crate::snapshot::Snapshot;
use crate::subject::Objects;

/// The search for the line that stores a leak starts from at most so many of those that made it.
const MOST_LINES: usize = 8;

fn search<'a>(leak: &'a Leak, places: &[Place]) -> Search<'a> {
    let lines = places.iter().filter_map(Place::user_line).take(MOST_LINES).collect();
    Search { kept: &leak.kept, lines, is_many: leak.mechanism.is_many(), are_casts: leak.are_casts }
}

impl Cases {
    /// Updates the case of each leak, or opens one. Gives the cases' ids.
    pub fn take_leaks(
        &mut self,
        leaks: Vec<Leak>,
        snapshot: &Snapshot,
        sites: &[Site],
        measured: &Measurements,
    ) -> Vec<u32> {
        let blame = Blame::new(sites, snapshot);
        let leaks: Vec<_> = leaks.into_iter().flat_map(|leak| leak.split(&self.separate)).collect();
        let found =
            leaks.into_iter().map(|leak| Found { places: blame.places(&leak.culprits, &mut self.sources), leak });
        let (found, known) = (merging::join_by_line(found), self.all.len());
        let mut shown: Vec<Option<Found>> = self.all.iter().map(|_| None).collect();
        for found in found {
            let is_it = |(case, shown): (&Case, &Option<Found>)| {
                (shown.is_none() || case.is_merged) && case.is(&found.leak, &found.places)
            };
            match self.all.iter().zip(&shown).position(is_it).map(|index| &mut shown[index]) {
                Some(Some(first)) => first.join(found),
                Some(empty) => *empty = Some(found),
                None => {
                    self.open(Series::Sites, found.leak.mechanism);
                    shown.push(Some(found));
                }
            }
        }

        let mut ids = Vec::new();
        for (index, (case, found)) in self.all.iter_mut().zip(shown).enumerate() {
            let Some(Found { leak, places }) = found else { continue };
            case.update(leak, places, &mut self.sources);
            if index >= known {
                let pace = Pace::of_counters(&case.leak.counters, case.leak.is_graph(), &measured.trends);
                let level = case.count(measured.sites.sum(&case.finding.members));
                case.begin(level, pace.unwrap_or(Pace { since: measured.step, ..Pace::default() }), measured, self.now);
            }
            ids.push(case.finding.id);
        }
        ids
    }

    /// Drops the cases whose growth a whole snapshot has put down to other cases, which are those that it has `shown`.
    pub fn drop_superseded(&mut self, shown: &[u32], measured: &Measurements) {
        let is_shown = |case: &Case| shown.contains(&case.finding.id);
        let taken: Vec<_> =
            self.all.iter().filter(|case| is_shown(case)).map(|case| case.leak.counters.clone()).collect();
        self.all.retain(|case| {
            let is_taken = taken.iter().any(|counters| !counters.is_disjoint(&case.leak.counters));
            // Its counts rise, but nothing that is old is behind them, as when each step's graph is larger.
            let is_refuted =
                || !case.is_confirmed() && case.leak.counters.iter().any(|it| measured.trends.contains_key(it));
            let is_exempt = case.series != Series::Sites || case.switched_at.is_some() || case.rapid.is_some();
            is_shown(case) || is_exempt || !(is_taken || is_refuted())
        });
    }

    /// Finds the holders of the cases with these ids, in one walk over the program's objects.
    ///
    /// Leaks that share graphs are one case until now. A part that has a holder of its own becomes a case of its own.
    pub fn search(
        &mut self,
        ids: &[u32],
        objects: Option<&dyn Objects>,
        (snapshot, sites): (&Snapshot, &[Site]),
        measured: &Measurements,
    ) {
        let (blame, step) = (Blame::new(sites, snapshot), measured.step);
        let due = || self.all.iter().filter(|case| ids.contains(&case.finding.id));
        let mut searches = Vec::new();
        for case in due() {
            searches.push(search(&case.leak, &case.made));
            let parts = case.leak.parts.iter();
            searches.extend(parts.map(|part| search(part, &blame.places(&part.culprits, &mut self.sources))));
        }
        let objects = objects.filter(|_| searches.iter().any(|search| !search.kept.is_empty()));
        let mut answers = objects.map(|objects| objects.holders(&searches)).into_iter().flatten();

        let (mut owners, mut wholes): (Vec<(SiteId, Ownership)>, _) = (Vec::new(), Vec::new());
        for case in due() {
            let own = answers.next().unwrap_or_default();
            let known = self.separate.len();
            for (part, answer) in case.leak.parts.iter().zip(answers.by_ref()) {
                if let (Ownership::Held(holder), Ownership::Held(other)) = (&own, &answer)
                    && !holder.is(other)
                {
                    self.separate.push(part.culprits[0]);
                    owners.push((part.culprits[0], answer));
                }
            }
            wholes.extend((self.separate.len() > known).then(|| case.leak.clone()));
            owners.push((case.leak.culprits[0], own));
        }
        let split = self.take_leaks(wholes, snapshot, sites, measured);
        for case in self.all.iter_mut().filter(|case| ids.iter().chain(&split).any(|&id| id == case.finding.id)) {
            let index = owners.iter().position(|(site, _)| *site == case.leak.culprits[0]);
            case.searched(index.map(|index| owners.swap_remove(index).1).unwrap_or_default(), step, &mut self.sources);
        }
    }
}
