//! The files that a run has written in its working folder, which are part of its output.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use walkdir::{DirEntry, WalkDir};

/// Source code, which an experiment tracker copies and an edit is meant to change.
const SOURCE_EXTENSIONS: [&str; 4] = ["py", "pyc", "rs", "diff"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Contents {
    hash: u64,
    is_text: bool,
}

#[derive(Debug, Default)]
pub struct Written(BTreeMap<PathBuf, Contents>);

fn contents(path: &Path) -> io::Result<Contents> {
    let (mut file, mut hasher, mut is_text) = (BufReader::new(File::open(path)?), DefaultHasher::new(), true);
    loop {
        let bytes = file.fill_buf()?;
        if bytes.is_empty() {
            return Ok(Contents { hash: hasher.finish(), is_text });
        }
        hasher.write(bytes);
        is_text &= !bytes.contains(&0);
        let length = bytes.len();
        file.consume(length);
    }
}

impl Written {
    /// Those under `folder` that are newer than the run's start. Caches and Cargo's builds are left out.
    pub fn under(folder: &Path, began: SystemTime) -> Self {
        let is_built =
            |entry: &DirEntry| entry.path().join("CACHEDIR.TAG").exists() || entry.path().ends_with("target");
        let is_output = |entry: &DirEntry| {
            let is_source =
                entry.path().extension().is_some_and(|it| SOURCE_EXTENSIONS.iter().any(|known| it == *known));
            let is_new = entry.metadata().ok().and_then(|file| file.modified().ok()).is_some_and(|it| it >= began);
            entry.file_type().is_file() && is_new && !is_source
        };
        let entries =
            WalkDir::new(folder).into_iter().filter_entry(|entry| !is_built(entry)).flatten().filter(is_output);
        let named =
            |entry: DirEntry| Some((entry.path().strip_prefix(folder).ok()?.to_owned(), contents(entry.path()).ok()?));
        Self(entries.filter_map(named).collect())
    }

    /// The files that both runs have written alike.
    pub fn shared_with(&self, other: &Self) -> BTreeSet<PathBuf> {
        self.0.iter().filter(|(path, own)| other.0.get(*path) == Some(own)).map(|(path, _)| path.clone()).collect()
    }

    /// The first of some files that the run `after` an edit has written otherwise, or not at all.
    pub fn first_changed<'a>(
        &self,
        after: &Self,
        among: &'a BTreeSet<PathBuf>,
        only_text: bool,
    ) -> Option<&'a PathBuf> {
        among.iter().find(|path| match (self.0.get(*path), after.0.get(*path)) {
            (Some(old), Some(new)) => old != new && (old.is_text || !only_text),
            (old, _) => old.is_some(),
        })
    }
}
