//! Finds what was merely held when memory ran out: large tensors that are no part of the model or of the step.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use leaktop_protocol::peak::Role;
use leaktop_protocol::site::{Line, Site};

use crate::census::Census;
use crate::sources::Sources;

/// What one line has made and the program has kept.
pub struct Held {
    pub line: Line,
    /// The variable that the line sets.
    pub variable: Option<String>,
    pub bytes: u64,
}

/// `checkpoint` for `checkpoint = torch.load(path)`, and for Rust's `let checkpoint = ...`.
fn variable_set_by(text: &str) -> Option<String> {
    let (target, value) = text.split_once('=')?;
    let name = target.split(':').next()?.trim_start_matches("let ").trim_start_matches("mut ").trim();
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_.".contains(c));
    (is_name && !value.starts_with('=')).then(|| name.to_owned())
}

impl Held {
    /// The largest first. A tensor is only held if it is from an earlier step, or was read from a file: the first step
    /// has all of the program's set-up in it.
    pub fn all(census: &Census, sites: &[Site], sources: &mut Sources) -> Vec<Self> {
        let mut by_line: BTreeMap<Line, Self> = BTreeMap::new();
        for row in census.rows.iter().filter(|row| row.role == Role::Other) {
            let Some(site) = sites.get(row.site as usize).filter(|site| !site.in_optimizer) else { continue };
            let excerpts: Vec<_> =
                site.stack.iter().filter_map(|line| Some((line, sources.excerpt(line)?.text))).collect();
            let is_loaded = excerpts
                .first()
                .is_some_and(|(_, text)| ["load(", "load_file(", "load_multi"].iter().any(|it| text.contains(it)));
            let setting = excerpts.iter().find(|(_, text)| !text.starts_with("return "));
            if let Some((line, text)) = setting.filter(|_| row.is_old || is_loaded) {
                let new = || Self { line: (*line).clone(), variable: variable_set_by(text), bytes: 0 };
                by_line.entry((*line).clone()).or_insert_with(new).bytes += row.bytes;
            }
        }
        let mut all: Vec<_> = by_line.into_values().collect();
        all.sort_by_key(|held| Reverse(held.bytes));
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_assignment_names_a_variable() {
        let texts = [
            "state: dict = load(p)",
            "let mut all = load(p);",
            "self.ema = copy(m)",
            "f(x, map=1)",
            "a == b",
            "a += b",
        ];
        assert_eq!(
            texts.map(|text| variable_set_by(text).unwrap_or_default()),
            ["state", "all", "self.ema", "", "", ""]
        );
    }
}
