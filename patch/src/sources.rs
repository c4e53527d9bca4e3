//! The user's files, as they were read and as they stand with the edits so far.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use diffy::DiffOptions;
use leaktop_protocol::site::Line;
use leaktop_syntax::{File, Node};

use crate::edit::{Candidate, Edit};
use crate::text::{self, Form};

#[derive(Clone, Debug)]
struct Source {
    original: Vec<u8>,
    text: String,
    form: Form,
}

/// The files that may be edited, each by its absolute path.
#[derive(Clone, Debug, Default)]
pub struct Sources(BTreeMap<String, Source>);

impl Sources {
    /// Whether a file has been added.
    pub fn has(&self, path: &str) -> bool {
        self.0.contains_key(path)
    }

    /// Whether any file has this text in it.
    pub fn mention(&self, text: &str) -> bool {
        self.0.values().any(|source| source.text.contains(text))
    }

    /// Adds a file, unless it is known.
    pub fn add(&mut self, path: String, original: Vec<u8>) {
        let (text, form) = text::decode(&original);
        self.0.entry(path).or_insert(Source { original, text, form });
    }

    /// The files with a candidate's edits too.
    pub fn with(&self, candidate: &Candidate) -> Self {
        self.with_edits(candidate.edits.clone())
    }

    /// Insertions at one place come in the order in which they are given.
    pub(crate) fn with_edits(&self, mut edits: Vec<Edit>) -> Self {
        let mut edited = self.clone();
        edits.sort_by_key(|edit| edit.bytes.start);
        for Edit { file, bytes, text, .. } in edits.into_iter().rev() {
            edited.0.entry(file).and_modify(|source| source.text.replace_range(bytes, &text));
        }
        edited
    }

    /// Each file that differs from what was read: its path, what was read, and what it is now.
    pub fn changed(&self) -> impl Iterator<Item = (&Path, &[u8], Vec<u8>)> {
        let all = self.0.iter().map(|(path, it)| (Path::new(path), &it.original[..], text::encode(&it.text, it.form)));
        all.filter(|(_, original, now)| original != now)
    }

    /// The nearest folder, from `folder` upwards, that has all the changed files in it.
    pub fn root(&self, folder: &Path) -> PathBuf {
        let has_all = |root: &&Path| self.changed().all(|(path, ..)| path.starts_with(root));
        folder.ancestors().find(has_all).unwrap_or(folder).to_owned()
    }

    /// All changes as one unified diff, which `git apply` takes in the folder `root`.
    pub fn diff(&self, root: &Path) -> Vec<u8> {
        let of_file = |(path, original, now): (&Path, &[u8], Vec<u8>)| {
            let name = path.strip_prefix(root).unwrap_or(path).display().to_string();
            // A tab tells patch(1) where a name with spaces ends.
            let end = if name.contains(' ') { "\t" } else { "" };
            let patch = DiffOptions::new().create_patch_bytes(original, &now).to_bytes();
            let hunks = patch.splitn(3, |&byte| byte == b'\n').last().unwrap_or_default();
            [format!("--- a/{name}{end}\n+++ b/{name}{end}\n").as_bytes(), hunks].concat()
        };
        self.changed().flat_map(of_file).collect()
    }

    /// The lines that a candidate would take out and put in, each with its sign.
    pub fn preview(&self, candidate: &Candidate) -> Vec<String> {
        let edited = self.with(candidate);
        let of_file = |(before, after): (&Source, &Source)| {
            let patch = diffy::create_patch(&before.text, &after.text);
            let shown = |sign, line: &str| {
                let bytes = text::encode(line.trim(), text::decode(&[]).1);
                format!("{sign} {}", String::from_utf8_lossy(&bytes))
            };
            let lines = patch.hunks().iter().flat_map(|hunk| hunk.lines()).filter_map(|line| match line {
                diffy::Line::Delete(line) => Some(shown('-', line)),
                diffy::Line::Insert(line) => Some(shown('+', line)),
                diffy::Line::Context(_) => None,
            });
            lines.collect::<Vec<_>>()
        };
        self.0.values().zip(edited.0.values()).flat_map(of_file).collect()
    }

    pub(crate) fn parse(&self) -> Trees {
        let parse = |(path, source): (&String, &Source)| match is_rust(path) {
            true => File::parse_as(&tree_sitter_rust::LANGUAGE.into(), path.clone(), source.text.clone()),
            false => File::parse(path.clone(), source.text.clone()),
        };
        Trees(self.0.iter().filter_map(parse).collect())
    }
}

pub fn is_rust(path: &str) -> bool {
    Path::new(path).extension() == Some(OsStr::new("rs"))
}

/// The syntax trees of all the files.
pub struct Trees(Vec<File>);

impl Trees {
    pub fn nodes(&self) -> impl Iterator<Item = Node<'_>> {
        self.0.iter().flat_map(File::nodes)
    }

    /// For each line, the innermost node of one of these kinds that has it.
    pub fn at(&self, lines: &[Line], kinds: &[&str]) -> Vec<Node<'_>> {
        let innermost = |line: &Line| {
            let nodes = self.0.iter().find(|file| file.name == line.file)?.nodes();
            nodes.filter(|node| node.is_any(kinds) && node.lines().contains(&line.line)).last()
        };
        without_repeats(lines.iter().filter_map(innermost))
    }
}

pub fn without_repeats<'f>(nodes: impl IntoIterator<Item = Node<'f>>) -> Vec<Node<'f>> {
    let mut all = Vec::new();
    for node in nodes {
        if !all.contains(&node) {
            all.push(node);
        }
    }
    all
}
