//! What a run has shown of one leak, as far as edits go by it.

use leaktop_protocol::finding::Kind;
use leaktop_protocol::site::Line;

use crate::sources::is_rust;
use crate::text::letters;

/// One finding. Its files are named as in [`Sources`](crate::Sources).
#[derive(Clone, Debug, Default)]
pub struct Leak {
    /// How it works.
    pub kind: Kind,
    /// Its holder, as the finding shows it.
    pub holder: Option<String>,
    /// The lines that keep the memory and that make it.
    pub lines: Vec<Line>,
    /// The lines that have called those, the innermost first.
    pub callers: Vec<Line>,
    /// Whether a rerun goes to the program's end, and so reaches the code that reads what was kept.
    pub is_run_to_the_end: bool,
}

impl Leak {
    pub(crate) fn is_in_rust(&self) -> bool {
        self.lines.iter().any(|line| is_rust(&line.file))
    }

    /// `history` for `trainer.history["loss"] (Trainer)`.
    pub(crate) fn holder_name(&self) -> Option<String> {
        let outside_brackets = self.holder.as_ref()?.split('[').map(|part| part.rsplit(']').next().unwrap_or(part));
        let path: String = outside_brackets.collect();
        Some(letters(path.split([' ', ',']).next()?.rsplit('.').next()?.as_bytes()))
    }

    /// Whether the description of its holder has this word.
    pub(crate) fn is_held_by(&self, word: &str) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder.contains(word))
    }
}
