//! Makes one case of the leaks that have one cause: the same line, or the same holder.

use leaktop_protocol::finding::Kind;
use leaktop_protocol::site::Place;

use super::case::{Case, Series};
use super::stage::Stage;
use crate::explain::{Leak, Mechanism, spread};
use crate::series::weight;
use crate::sources::Sources;

/// A leak of a snapshot, with its lines.
pub struct Found {
    pub leak: Leak,
    pub places: Vec<Place>,
}

impl Found {
    pub fn join(&mut self, other: Found) {
        join(&mut self.leak, &mut self.places, other);
    }
}

/// Takes in another leak. Fixes act on a finding's lines, so those of another kind of object are left out.
fn join(leak: &mut Leak, places: &mut Vec<Place>, other: Found) {
    if leak.is_graph() == other.leak.is_graph() {
        leak.culprits.extend(other.leak.culprits);
        let new: Vec<_> = other.places.into_iter().filter(|place| !places.contains(place)).collect();
        places.extend(new);
    }
    leak.counters.extend(other.leak.counters);
}

/// Leaks of one kind of object that blame the same line first become one.
pub fn join_by_line(all: impl Iterator<Item = Found>) -> Vec<Found> {
    let mut joined: Vec<Found> = Vec::new();
    for mut found in all {
        let is_alike = |other: &&mut Found| {
            (other.leak.is_graph(), other.places.first()) == (found.leak.is_graph(), found.places.first())
        };
        match joined.iter_mut().find(is_alike) {
            Some(earlier) => {
                // The callers of one helper may give its tensors to different holders, and the search must meet them all.
                if [&earlier.leak, &found.leak].iter().all(|leak| leak.mechanism == Mechanism::KeptTensors) {
                    earlier.leak.kept.append(&mut found.leak.kept);
                }
                earlier.join(found);
            }
            None => joined.push(found),
        }
    }
    joined.iter_mut().for_each(|found| found.leak.kept = spread(&found.leak.kept));
    joined
}

/// Cases that have one holder become one, of the kind that says most about it.
pub fn join_by_holder(cases: &mut Vec<Case>, sources: &mut Sources) {
    let is_settled = |case: &mut Case| {
        case.stage != Stage::Suspected && case.switched_at.is_none() && case.rapid.is_none() && case.holder().is_some()
    };
    let mut settled: Vec<_> = cases.extract_if(.., is_settled).collect();
    let rank = |case: &Case| {
        (case.finding.kind.is_graph(), case.finding.kind == Kind::ParametersGrow, case.series == Series::Sites)
    };
    settled.sort_by(|a, b| rank(b).cmp(&rank(a)).then(weight(b.rate).total_cmp(&weight(a.rate))));
    let first_settled = cases.len();
    for case in settled {
        let is_alike = |other: &&mut Case| {
            (other.is_confirmed(), other.stage.is_harmless()) == (case.is_confirmed(), case.stage.is_harmless())
                && case.holder().is_some_and(|holder| other.is_held_by(holder))
        };
        match cases[first_settled..].iter_mut().find(is_alike) {
            Some(first) => absorb(first, case, sources),
            None => cases.push(case),
        }
    }
}

fn absorb(case: &mut Case, other: Case, sources: &mut Sources) {
    // A finding that has been announced keeps its number.
    if other.finding.confirmed_step < case.finding.confirmed_step {
        (case.finding.id, case.finding.confirmed_step) = (other.finding.id, other.finding.confirmed_step);
    }
    case.is_merged = true;
    case.own_heap = case.own_heap.or(other.own_heap);
    case.rate = [case.rate, other.rate].into_iter().sum();
    case.finding.growth_per_step = case.rate;
    if other.series == Series::Sites {
        case.course.absorb(&other.course);
        join(&mut case.leak, &mut case.made, Found { leak: other.leak, places: other.made });
    }
    case.list_members();
    case.list_lines(sources);
}
