//! Makes one case of the leaks that have one cause: the same line, or the same holder.

use leaktop_protocol::finding::Kind;
use leaktop_protocol::site::Place;

use super::case::Case;
use super::sources::Sources;
use super::stage::Stage;
use crate::detectors::DetectorId;
use crate::leak::Leak;

/// A leak of a snapshot, with its lines.
pub struct Found {
    pub detector: DetectorId,
    pub leak: Leak,
    pub places: Vec<Place>,
}

impl Found {
    /// Takes in another leak. Fixes act on a finding's lines, so those of another kind of object are left out.
    pub fn join(&mut self, other: Found) {
        self.leak.counters.extend(other.leak.counters);
        if self.detector == other.detector {
            self.leak.culprits.extend(other.leak.culprits);
            add_new(&mut self.places, other.places);
        }
    }
}

fn add_new(places: &mut Vec<Place>, more: Vec<Place>) {
    for place in more {
        if !places.contains(&place) {
            places.push(place);
        }
    }
}

/// Leaks of one detector that blame the same line first become one.
pub fn join_by_line(all: impl Iterator<Item = Found>) -> Vec<Found> {
    let mut joined: Vec<Found> = Vec::new();
    for found in all {
        let is_alike =
            |other: &&mut Found| (other.detector, other.places.first()) == (found.detector, found.places.first());
        match joined.iter_mut().find(is_alike) {
            Some(earlier) => earlier.join(found),
            None => joined.push(found),
        }
    }
    joined
}

/// Cases that have one holder become one, of the kind that says most about it.
pub fn join_by_holder(cases: &mut Vec<Case>, sources: &mut Sources) {
    let is_settled = |case: &mut Case| {
        let is_examined = matches!(case.stage, Stage::Growing | Stage::Waiting | Stage::Filling { .. });
        is_examined && case.switched_at.is_none() && case.keeper().is_some()
    };
    let mut settled: Vec<_> = cases.extract_if(.., is_settled).collect();
    let rank =
        |case: &Case| (case.finding.kind.is_graph(), case.finding.kind == Kind::ParametersGrow, !case.is_on_heap());
    settled.sort_by(|a, b| rank(b).cmp(&rank(a)).then(b.weight().total_cmp(&a.weight())));
    let mut joined: Vec<(Case, bool)> = Vec::new();
    for case in settled {
        let is_alike = |(other, _): &&mut (Case, bool)| {
            other.is_confirmed() == case.is_confirmed() && case.keeper().is_some_and(|keeper| other.is_held_by(keeper))
        };
        match joined.iter_mut().find(is_alike) {
            Some((first, has_changed)) => {
                absorb(first, case);
                *has_changed = true;
            }
            None => joined.push((case, false)),
        }
    }
    for (mut case, has_changed) in joined {
        if has_changed {
            case.list_lines(sources);
        }
        cases.push(case);
    }
}

fn absorb(case: &mut Case, other: Case) {
    // A finding that has been announced keeps its number.
    if other.finding.confirmed_step < case.finding.confirmed_step {
        (case.finding.id, case.finding.confirmed_step) = (other.finding.id, other.finding.confirmed_step);
    }
    case.is_merged = true;
    case.own_heap = case.own_heap.or(other.own_heap);
    for growth in [&mut case.finding.growth_per_step, &mut case.present_growth] {
        growth.bytes += other.present_growth.bytes;
        growth.tensors += other.present_growth.tensors;
        growth.nodes += other.present_growth.nodes;
    }
    case.finding.members.extend(&other.finding.members);
    case.finding.members.sort_unstable();
    case.finding.members.dedup();
    if case.detector == other.detector && !other.is_on_heap() {
        case.culprits.extend(other.culprits);
        add_new(&mut case.made, other.made);
    }
    case.counters.extend(other.counters);
}
