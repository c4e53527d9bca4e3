//! Which processes get a place on the board, and what becomes of their events until then.

use std::collections::BTreeMap;
use std::mem::discriminant;

use leaktop_protocol::codec::MAX_RUNS;
use leaktop_protocol::event::{End, Ending, Event};

use super::Connections;

/// Keeps an event. Of those that replace their like, only the latest stays, since a launcher sends them for days.
pub fn keep(early: &mut Vec<Event>, event: Event) {
    // A process that has learnt its rank says again who it is.
    if let (Event::Start(_), Some(first @ Event::Start(_))) = (&event, early.first_mut()) {
        return *first = event;
    }
    if matches!(event, Event::Progress(_) | Event::Peak(_) | Event::Timeline(_) | Event::Job(_) | Event::Diagnosis(_)) {
        early.retain(|earlier| discriminant(earlier) != discriminant(&event));
    }
    early.push(event);
}

/// Whether an event proves that its process trains.
pub fn trains(event: &Event) -> bool {
    matches!(event, Event::Sample(_) | Event::End(End { ended: Ending::OutOfMemory, .. }))
}

/// Whether it shows a first step that is worth watching. A launcher or a data loader may be as busy, but on the host.
pub fn is_worth_watching(event: &Event) -> bool {
    match event {
        Event::Progress(progress) => progress.passes.is_some() || progress.device != "cpu",
        Event::Diagnosis(diagnosis) => !diagnosis.findings.is_empty(),
        _ => false,
    }
}

impl Connections {
    pub(super) fn admit_with_peers(&mut self, id: usize) {
        let Some(connection) = self.open.get_mut(&id) else { return };
        let (rank, is_first) = (connection.rank(), self.sources[connection.source].runs.is_empty());
        // A lane shows one process: the first that trains, or rank 0.
        let is_unwanted = self.are_lanes && (!is_first || rank.is_some_and(|rank| rank > 0));
        if is_unwanted || self.intake.viewer.board.lock().runs.len() >= MAX_RUNS {
            return connection.early.clear();
        }
        // Ranks reach their first step in any order, and should be shown in theirs. A rank's workers inherit its
        // number, but connect after it.
        let mut by_rank = BTreeMap::from([(rank, id)]);
        if is_first && rank.is_some() && !self.are_lanes {
            for (&id, peer) in self.open.iter().filter(|(_, peer)| peer.rank().is_some()) {
                by_rank.entry(peer.rank()).or_insert(id);
            }
        }
        for id in by_rank.into_values() {
            let Some(connection) = self.open.get_mut(&id) else { continue };
            let (source, events) = (connection.source, std::mem::take(&mut connection.early));
            let run = self.admit(source, events);
            self.open.entry(id).and_modify(|connection| connection.run = Some(run));
        }
    }

    /// `events` are a process's first, of which there is at least one.
    pub(super) fn admit(&mut self, source: usize, events: Vec<Event>) -> usize {
        let run = if self.are_lanes { source } else { self.intake.admit(&events[0]) };
        let pid = if let Event::Start(start) = &events[0] { start.pid } else { 0 };
        self.sources[source].runs.push((run, pid));
        events.into_iter().for_each(|event| self.deliver(source, run, event));
        run
    }
}
