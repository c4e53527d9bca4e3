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
    /// Those of either under which an optimizer has stepped, and which therefore need grad mode.
    pub training_lines: Vec<Line>,
    /// Whether a rerun goes to the program's end, and so reaches the code that reads what was kept.
    pub is_run_to_the_end: bool,
}

impl Leak {
    pub(crate) fn is_in_rust(&self) -> bool {
        self.lines.iter().any(|line| is_rust(&line.file))
    }

    /// `trainer.history` for `trainer.history["loss"] (Trainer)`.
    fn holder_path(&self) -> Option<String> {
        let outside_brackets = self.holder.as_ref()?.split('[').map(|part| part.rsplit(']').next().unwrap_or(part));
        Some(letters(String::from_iter(outside_brackets).split([' ', ',']).next()?.as_bytes()))
    }

    /// The last name of that.
    pub(crate) fn holder_name(&self) -> Option<String> {
        Some(self.holder_path()?.rsplit('.').next()?.to_owned())
    }

    pub(crate) fn is_held_by_attribute(&self) -> bool {
        self.holder_path().is_some_and(|path| path.contains('.'))
    }

    /// The lines that may be a forward pass which needs no grad mode, the innermost first.
    pub(crate) fn passes(&self) -> Vec<Line> {
        self.lines.iter().chain(&self.callers).filter(|line| !self.training_lines.contains(line)).cloned().collect()
    }

    /// Whether the description of its holder has this word.
    pub(crate) fn is_held_by(&self, word: &str) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder.contains(word))
    }
}
