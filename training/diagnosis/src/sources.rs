//! The text of the user's program.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Mutex;

use leaktop_protocol::finding::Excerpt;
use leaktop_protocol::site::Line;
use rustc_hash::FxHashMap;

use crate::policy::objects::NEARBY_LINES;

const LONGEST_EXCERPT: usize = 200;

static FILELESS: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

/// Gives the text of a source that is in no file, such as a notebook's cell.
pub fn remember_source(name: String, text: String) {
    let _ = FILELESS.lock().map(|mut sources| sources.insert(name, text));
}

/// The user's source files, each read once so that later edits do not change what is shown.
#[derive(Debug, Default)]
pub struct Sources(pub(crate) FxHashMap<String, Vec<String>>);

impl Sources {
    /// The text of `line` and of all after it.
    fn from(&mut self, line: &Line) -> impl Iterator<Item = &str> {
        let remembered = || FILELESS.lock().ok()?.get(&line.file).cloned();
        let read = || remembered().or_else(|| Some(String::from_utf8_lossy(&fs::read(&line.file).ok()?).into_owned()));
        let split = || read().unwrap_or_default().lines().map(|text| text.trim().to_owned()).collect();
        let lines = self.0.entry(line.file.clone()).or_insert_with(split);
        lines.iter().skip(line.line.saturating_sub(1) as usize).map(String::as_str)
    }

    pub fn excerpt(&mut self, line: &Line) -> Option<Excerpt> {
        let text = self.from(line).next()?.chars().take(LONGEST_EXCERPT).collect();
        Some(Excerpt { file: line.file.clone(), line: line.line, text })
    }

    /// The first line of `file` whose text passes `test`.
    pub fn find(&mut self, file: &str, test: impl Fn(&str) -> bool) -> Option<Line> {
        let first = Line { file: file.to_owned(), line: 1 };
        let index = self.from(&first).position(test)?;
        Some(Line { line: index as u32 + 1, ..first })
    }

    /// Whether the line hands its value to the caller, and so keeps nothing itself.
    pub fn returns_value(&mut self, line: &Line) -> bool {
        let is_rust = line.file.ends_with(".rs");
        let mut lines = self.from(line).peekable();
        if lines.peek().is_some_and(|text| text.starts_with("return ")) {
            return true;
        }
        let code = lines.map(|text| text.split("//").next().unwrap_or_default().trim_end());
        is_rust && code.take(NEARBY_LINES).find(|text| text.ends_with([';', '{', '}'])) == Some("}")
    }
}
