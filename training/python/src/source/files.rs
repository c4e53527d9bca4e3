//! The user's files, each read and parsed only if one search needs it.

use std::cell::{Cell, OnceCell};

use leaktop_syntax::{File, Node};

/// A file as Python names it, and a line in it.
pub type Line = (String, u32);

/// A larger file is data.
const LARGEST_FILE: usize = 400_000;
/// One search parses about this much, which takes a fifth of a second. The likeliest files come first.
const MOST_PARSED_BYTES: usize = 1_000_000;

struct Entry {
    name: String,
    /// `None` if it cannot be read.
    text: OnceCell<Option<String>>,
    file: OnceCell<Option<File>>,
}

impl Entry {
    fn text(&self) -> Option<&str> {
        let read = || {
            // A name such as `/dev/stdin` must not be read.
            std::fs::metadata(&self.name).ok().filter(|facts| facts.is_file())?;
            Some(String::from_utf8_lossy(&std::fs::read(&self.name).ok()?).into_owned())
        };
        self.text.get_or_init(read).as_deref()
    }
}

pub struct Source {
    entries: Vec<Entry>,
    parsed_bytes: Cell<usize>,
    /// Where the user's functions are now, the outermost first.
    pub running: Vec<Line>,
}

impl Source {
    /// Each file comes with its text if it is on no disk, as a notebook's cell. The likeliest come first.
    pub fn new(files: impl IntoIterator<Item = (String, Option<String>)>, running: Vec<Line>) -> Self {
        let entry = |(name, text): (String, Option<String>)| Entry {
            name,
            text: text.map(|text| OnceCell::from(Some(text))).unwrap_or_default(),
            file: OnceCell::new(),
        };
        Self { entries: files.into_iter().map(entry).collect(), parsed_bytes: Cell::new(0), running }
    }

    /// The text of each file, or `None` for one that cannot be read.
    pub fn texts(&self) -> impl Iterator<Item = Option<&str>> {
        self.entries.iter().map(Entry::text)
    }

    /// Whether the program spells this string out.
    pub fn has_literal(&self, text: &str) -> bool {
        let quoted = [format!("\"{text}\""), format!("'{text}'")];
        self.texts().flatten().any(|source| quoted.iter().any(|quoted| source.contains(quoted)))
    }

    fn parsed<'s>(&self, entry: &'s Entry) -> Option<&'s File> {
        let parse = || {
            let has_room = self.parsed_bytes.get() < MOST_PARSED_BYTES;
            let text = entry.text().filter(|text| has_room && text.len() <= LARGEST_FILE)?;
            self.parsed_bytes.set(self.parsed_bytes.get() + text.len());
            File::parse(entry.name.clone(), text.to_owned())
        };
        entry.file.get_or_init(parse).as_ref()
    }

    /// One of the user's files.
    pub fn file(&self, name: &str) -> Option<&File> {
        self.parsed(self.entries.iter().find(|entry| entry.name == name)?)
    }

    /// The innermost call, or else statement, on one of the user's lines.
    pub fn at(&self, (file, line): &Line) -> Option<Node<'_>> {
        self.file(file)?.at(*line)
    }

    /// All nodes of the files that have one of these words.
    pub fn nodes(&self, words: &[&str]) -> Vec<Node<'_>> {
        let has_word = |entry: &&Entry| entry.text().is_some_and(|text| words.iter().any(|word| text.contains(word)));
        self.entries.iter().filter(has_word).filter_map(|entry| self.parsed(entry)).flat_map(File::nodes).collect()
    }

    /// The calls of functions and methods with these names.
    pub fn calls(&self, names: &[&str]) -> Vec<Node<'_>> {
        self.nodes(names).into_iter().filter(|node| node.is("call") && node.is_named(names)).collect()
    }

    pub fn is_in_loop(&self, line: &Line) -> bool {
        self.at(line).is_some_and(Node::is_in_loop)
    }
}
