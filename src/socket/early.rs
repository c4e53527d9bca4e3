//! The events of a process that has no place on the board yet, and may never get one.

use std::mem::discriminant;

use leaktop_protocol::event::{End, Ending, Event};

/// Keeps an event. Of those that replace their like, only the latest stays, since a launcher sends them for days.
pub fn keep(early: &mut Vec<Event>, event: Event) {
    if matches!(event, Event::Progress(_) | Event::Peak(_) | Event::Job(_) | Event::Diagnosis(_)) {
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
