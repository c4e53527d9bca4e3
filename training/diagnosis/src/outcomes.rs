//! Says what became of the cases that were no leak.

use leaktop_protocol::finding::{Note, NoteKind, Withdrawal};
use leaktop_protocol::site::list_places;
use leaktop_protocol::text::{bytes, count};

use crate::cases::{Case, Stage};

/// Older ones are forgotten, so that the lists are no leak themselves.
const MOST_WITHDRAWN: usize = 8;
const MOST_NOTES: usize = 3;

#[derive(Debug, Default)]
pub struct Outcomes {
    pub withdrawn: Vec<Withdrawal>,
    /// Each with what it is about, so that a pile that comes again has one note.
    notes: Vec<(String, Note)>,
}

pub fn garbage(what: &str, size: u64, step: u64) -> Note {
    let text = format!(
        "{what} pile up as cyclic garbage: {} had gathered by step {}. It is no \
         leak, but Python's collector seldom visits old objects, and takes no account of their size. Break the \
         reference cycle, for instance with a weakref, or call gc.collect() now and then.",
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
        let alike = |(_, known): &(String, Note)| known.kind == note.kind;
        if self.notes.iter().filter(|known| alike(known)).count() >= MOST_NOTES {
            self.notes.iter().position(alike).map(|oldest| self.notes.remove(oldest));
        }
        self.notes.push((about, note));
    }

    /// Takes note of a case that a search has shown to be garbage.
    pub fn found_garbage(&mut self, case: &Case, step: u64) {
        let what = format!("Tensors made at {}", list_places(&case.finding.sites));
        self.add(String::new(), garbage(&what, case.level.most_bytes(), step));
    }

    /// Takes in a case whose growth has ended.
    pub fn ended(&mut self, case: Case, step: u64) {
        let was_examined = case.is_confirmed() || case.stage == Stage::Waiting;
        if was_examined && case.level.is_given_back() {
            self.released(&case, step);
        }
        if case.is_confirmed() && !case.is_ignored {
            let reason = match case.level.is_given_back() {
                _ if case.is_uncollected() => "it was cyclic garbage, which the collector has freed",
                true => "its memory was given back",
                false => "it has stopped growing, as a buffer or a cache does once it is full",
            };
            self.withdrawn.drain(..self.withdrawn.len().saturating_sub(MOST_WITHDRAWN - 1));
            self.withdrawn.push(Withdrawal { finding: case.finding, step, reason: reason.to_owned() });
        }
    }

    pub fn released(&mut self, case: &Case, step: u64) {
        let holder = case.keeper().map_or(String::new(), |keeper| format!(" in {}", keeper.path));
        let at = case.finding.sites.first().map_or(String::new(), |place| format!(" at {place}"));
        let text = format!(
            "{} piled up{holder}{at} from step {}, and had been given back by step {}. That is no leak.",
            bytes(case.level.most_bytes()),
            count(case.finding.since_step),
            count(step),
        );
        self.add(holder + &at, Note { kind: NoteKind::Released, text, is_minor: false });
    }
}
