//! Changes to the text that keep the user's indentation and line endings.

use std::ops::Range;

use leaktop_protocol::site::{Line, Place, list_places};
use leaktop_syntax::Node;

/// A title quotes this much of an expression.
const LONGEST_SUBJECT: usize = 24;

/// New text in the place of some bytes of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    pub file: String,
    pub bytes: Range<usize>,
    pub text: String,
    pub line: u32,
    /// The start of the expression that it replaces.
    subject: Option<String>,
}

/// Edits that are tried together.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// What it does and where: ``.detach() on `loss` at train.py:30``.
    pub title: String,
    /// Whether it only stops history from being kept, as the live fixes do.
    pub is_like_a_toggle: bool,
    /// Whether it starts a smaller leak of its own where it is not the cure, as a new leaf in each step does.
    pub must_cure: bool,
    pub(crate) edits: Vec<Edit>,
}

impl Candidate {
    pub(crate) fn new(what: &str, edits: impl IntoIterator<Item = Edit>) -> Self {
        let mut edits: Vec<_> = edits.into_iter().collect();
        edits.sort_by_key(|edit| (edit.file.clone(), edit.bytes.start));
        // Two ways may have led to one expression, or to one inside another.
        edits.dedup_by(|next, last| next == last || (next.file == last.file && next.bytes.start < last.bytes.end));
        let mut places: Vec<_> =
            edits.iter().map(|edit| Place::at(Line { file: edit.file.clone(), line: edit.line })).collect();
        places.dedup();
        let on = match &edits[..] {
            [Edit { subject: Some(subject), .. }] if what.starts_with('.') => format!(" on `{subject}`"),
            _ => String::new(),
        };
        Self {
            title: format!("{what}{on} at {}", list_places(&places)),
            is_like_a_toggle: false,
            must_cure: false,
            edits,
        }
    }

    pub(crate) fn like_a_toggle(self) -> Self {
        Self { is_like_a_toggle: true, ..self }
    }
}

impl Edit {
    /// Replaces some bytes of the file that `near` is in.
    pub fn of_bytes(near: Node, bytes: Range<usize>, text: String) -> Self {
        Self { file: near.file.name.clone(), bytes, text, line: near.line(), subject: None }
    }

    pub fn replace(node: Node, text: String) -> Self {
        let words = node.text().split_whitespace().collect::<Vec<_>>().join(" ");
        let subject = if words.len() > LONGEST_SUBJECT {
            words.get(..LONGEST_SUBJECT).map(|it| format!("{it}..."))
        } else {
            Some(words)
        };
        Self { subject: subject.filter(|it| it.is_ascii()), ..Self::of_bytes(node, node.bytes(), text) }
    }

    pub fn insert(near: Node, at: usize, text: String) -> Self {
        Self::of_bytes(near, at..at, text)
    }

    /// A new statement on a line of its own, before one that starts its line.
    pub fn line_before(statement: Node, text: &str) -> Option<Self> {
        let start = statement.bytes().start - indentation(statement)?.len();
        let line = format!("{}{text}{}", indentation(statement)?, newline(statement));
        Some(Self::insert(statement, start, line))
    }

    /// A new statement on a line of its own, after one that starts its line. A comment there stays where it is.
    pub fn line_after(statement: Node, text: &str) -> Option<Self> {
        let line = format!("{}{}{text}", newline(statement), indentation(statement)?);
        Some(Self { line: *statement.lines().end(), ..Self::insert(statement, end_of_line(statement), line) })
    }

    /// Takes out a statement that has its lines to itself, with its comment. Also gives the text that is taken out.
    pub fn cut(statement: Node<'_>) -> Option<(Self, &str)> {
        let (all, start, end) = (statement.file.text(), statement.bytes().start, end_of_line(statement));
        let above = all[..start - indentation(statement)?.len()].strip_suffix('\n')?;
        let from = above.strip_suffix('\r').unwrap_or(above).len();
        is_alone(statement).then(|| (Self::of_bytes(statement, from..end, String::new()), &all[start..end]))
    }
}

/// Where the node's last line ends, before the line ending.
pub fn end_of_line(node: Node) -> usize {
    let (all, end) = (node.file.text(), node.bytes().end);
    let end = all[..end].trim_end().len();
    all[end..].find(['\r', '\n']).map_or(all.len(), |rest| end + rest)
}

/// The white space before a node, if it starts its line.
pub fn indentation(node: Node<'_>) -> Option<&str> {
    let before = node.file.text()[..node.bytes().start].rsplit('\n').next()?;
    before.trim().is_empty().then_some(before)
}

/// Whether no other statement shares a line with this one.
pub fn is_alone(statement: Node) -> bool {
    let rest = statement.file.text().get(statement.bytes().end..end_of_line(statement)).unwrap_or_default();
    indentation(statement).is_some() && !rest.trim_start().starts_with(';')
}

/// The line ending that is used around a node.
pub fn newline(node: Node) -> &'static str {
    let all = node.file.text();
    let end = all[node.bytes().start..].find('\n').map(|rest| node.bytes().start + rest).or(all.rfind('\n'));
    if end.is_some_and(|end| all[..end].ends_with('\r')) { "\r\n" } else { "\n" }
}
