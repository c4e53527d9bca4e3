//! Says what became of the cases that were no leak.

use leaktop_protocol::finding::{Finding, Note, NoteKind, Withdrawal};
use leaktop_protocol::site::list_places;
use leaktop_protocol::text::{bytes, count};

use super::case::{Case, Series};
use super::course::Ending;
use super::stage::{Acquittal, Stage};
use crate::policy::pace::MOST_REMEMBERED;

#[derive(Debug, Default)]
pub struct Outcomes {
    pub withdrawn: Vec<Withdrawal>,
    /// Each with what it is about, so that growth that comes again has one note.
    notes: Vec<(String, Note)>,
}

pub fn garbage_note(what: &str, size: u64, step: u64) -> Note {
    let text = format!(
        "{what} accumulate as cyclic garbage: {} by step {}. This is not a leak, but Python's garbage collector \
         seldom checks old objects, and ignores their size. Break the reference cycle, for instance with a weakref, \
         or call gc.collect() now and then.",
        bytes(size),
        count(step),
    );
    Note { kind: NoteKind::Garbage, text, is_minor: false }
}

impl Outcomes {
    pub fn notes(&self) -> impl Iterator<Item = Note> {
        self.notes.iter().map(|(_, note)| note.clone())
    }

    pub fn add(&mut self, about: String, note: Note) {
        self.notes.retain(|(other, known)| (other, known.kind) != (&about, note.kind));
        self.notes.drain(..self.notes.len().saturating_sub(MOST_REMEMBERED - 1));
        self.notes.push((about, note));
    }

    /// Takes in a case after a review. `confirmed` is its finding from before, and `closed` how it has ended.
    pub(super) fn take(&mut self, case: &Case, confirmed: Option<Finding>, closed: Option<Option<Ending>>, step: u64) {
        let is_freed = matches!(closed, Some(Some(Ending::Freed | Ending::FreedAfterLoop)));
        if case.stage == Stage::Harmless(Acquittal::Garbage) && case.searched_at == Some(step) {
            let what = format!("Tensors made at {}", list_places(&case.finding.sites));
            self.add(String::new(), garbage_note(&what, case.most.bytes, step));
        } else if is_freed && case.stage != Stage::Suspected && !case.is_uncollected() {
            self.released(case, step);
        }
        let reason = match is_freed {
            true if case.is_uncollected() => "it was cyclic garbage, which the garbage collector has freed",
            true => "its memory was given back",
            false => "it has stopped growing, as a buffer or a cache does once it is full",
        };
        if let Some(finding) = confirmed.filter(|_| closed.is_some() || !case.is_confirmed()) {
            self.withdraw(Finding { until_step: None, ..finding }, case.is_ignored, reason, step);
        }
    }

    pub fn withdraw(&mut self, finding: Finding, is_ignored: bool, reason: &str, step: u64) {
        if !is_ignored {
            self.withdrawn.drain(..self.withdrawn.len().saturating_sub(MOST_REMEMBERED - 1));
            self.withdrawn.push(Withdrawal { finding, step, reason: reason.to_owned() });
        }
    }

    fn released(&mut self, case: &Case, step: u64) {
        let holder = case.finding.holder.as_ref().map_or(String::new(), |holder| format!(" in {holder}"));
        let at = case.finding.sites.first().map_or(String::new(), |place| format!(" at {place}"));
        let size = if case.series == Series::Sites { case.most.bytes } else { case.course.gain() as u64 };
        let text = format!(
            "{} accumulated{holder}{at} from step {}, and had been given back by step {}. That is not a leak.",
            bytes(size),
            count(case.finding.since_step),
            count(step),
        );
        self.add(holder + &at, Note { kind: NoteKind::Released, text, is_minor: true });
    }
}
