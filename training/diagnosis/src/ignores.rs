//! The growth that the user has marked as intended.

use std::collections::BTreeSet;

use leaktop_protocol::finding::Finding;

#[derive(Debug, Default)]
pub struct Ignores {
    /// The `--ignore` options.
    pub names: Vec<String>,
    /// The findings that a key has marked.
    marked: BTreeSet<u32>,
}

impl Ignores {
    pub fn mark(&mut self, finding: u32, on: bool) {
        _ = if on { self.marked.insert(finding) } else { self.marked.remove(&finding) };
    }

    pub fn covers(&self, finding: &Finding) -> bool {
        self.marked.contains(&finding.id)
    }
}
