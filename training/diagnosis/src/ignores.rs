//! The growth that the user has marked as intended: by an option, a comment or a key.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use leaktop_protocol::finding::Finding;
use leaktop_protocol::site::{Place, Site};

use crate::cases::Case;

#[derive(Debug, Default)]
pub struct Ignores {
    /// The `--ignore` options.
    pub names: Vec<String>,
    /// Those of them that have covered something.
    used: RefCell<BTreeSet<String>>,
    /// What keys have said of findings, which overrules the rest.
    marked: BTreeMap<u32, bool>,
}

impl Ignores {
    pub fn mark(&mut self, finding: u32, on: bool) {
        self.marked.insert(finding, on);
    }

    pub fn add(&mut self, names: Vec<String>) {
        self.names.retain(|name| !names.contains(name));
        self.names.extend(names);
    }

    pub fn covers(&self, finding: &Finding) -> bool {
        self.decide(finding, false, |_| false)
    }

    /// The same for a case, of which more is known: its holder's own line, and the callers and scopes around its lines.
    pub fn covers_case(&self, case: &Case, sites: &[Site]) -> bool {
        let culprits = || case.leak.culprits.iter().filter_map(|&site| sites.get(site as usize));
        self.decide(&case.finding, case.holder().is_some_and(|holder| holder.is_marked), |name| {
            let place = Place::parse(name);
            case.holder().is_some_and(|holder| is_part_of(name, &holder.expression))
                || (culprits().next().is_some() && culprits().all(|site| place.covers(site)))
        })
    }

    fn decide(&self, finding: &Finding, is_marked: bool, also_names: impl Fn(&str) -> bool) -> bool {
        let named: Vec<_> = self.names.iter().filter(|name| names(name, finding) || also_names(name)).collect();
        self.used.borrow_mut().extend(named.iter().copied().cloned());
        let has_comment = || finding.source.iter().any(|excerpt| has_comment(&excerpt.text));
        self.marked.get(&finding.id).copied().unwrap_or_else(|| is_marked || !named.is_empty() || has_comment())
    }

    /// A warning for each option that has covered nothing in the whole run.
    pub fn unused(&self) -> Vec<String> {
        let used = self.used.borrow();
        let warning = |name| {
            format!(
                "--ignore {name} matched nothing that grew. Give it the name of the variable that holds the memory, a \
                 scope or FILE:LINE, as a finding shows them."
            )
        };
        self.names.iter().filter(|name| !used.contains(*name)).map(warning).collect()
    }
}

fn has_comment(text: &str) -> bool {
    text.match_indices("leaktop:").any(|(at, tag)| {
        let (before, after) = (&text[..at], &text[at + tag.len()..]);
        (before.contains('#') || before.contains("//")) && after.trim_start().starts_with("ignore")
    })
}

/// Whether `name` is in `path` as whole words.
fn is_part_of(name: &str, path: &str) -> bool {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    name.contains(is_word)
        && name != "self"
        && path
            .match_indices(name)
            .any(|(at, _)| !path[..at].ends_with(is_word) && !path[at + name.len()..].starts_with(is_word))
}

fn names(name: &str, finding: &Finding) -> bool {
    // The function in `curve in main()` only says where the holder is.
    let holds = |holder: &String| {
        let path = holder.rsplit_once(" in ").filter(|_| holder.ends_with("()")).map_or(&**holder, |(path, _)| path);
        holder == name || is_part_of(name, path)
    };
    let wanted = Place::parse(name);
    let is_at = |place: &Place| {
        wanted.covers(&Site {
            id: 1,
            op: place.op.clone().unwrap_or_default(),
            scopes: place.scope.iter().cloned().collect(),
            stack: place.user_line().into_iter().collect(),
            library: place.library.clone(),
            ..Site::default()
        })
    };
    finding.holder.as_ref().is_some_and(holds) || finding.sites.iter().any(is_at)
}

#[cfg(test)]
mod tests {
    use super::*;
    use leaktop_protocol::finding::Excerpt;

    fn finding(text: &str) -> Finding {
        Finding {
            holder: Some("agent.memory[\"states\"] in main()".into()),
            sites: vec![Place { scope: Some("act".into()), ..Place::parse("/job/train.py:7") }],
            source: vec![Excerpt { text: text.into(), ..Excerpt::default() }],
            ..Finding::default()
        }
    }

    #[test]
    fn an_option_names_a_holder_a_scope_or_a_line_and_one_that_names_nothing_is_reported() {
        let right = ["memory", "agent.memory", "memory[\"states\"]", "act", "train.py:7", "job/train.py:7"];
        for name in right.into_iter().chain(["memor", "main", "train.py:8", "rain.py:7", "", "."]) {
            let ignores = Ignores { names: vec![name.into()], ..Ignores::default() };
            assert_eq!(ignores.covers(&finding("")), right.contains(&name), "{name}");
            assert_eq!(ignores.unused().is_empty(), right.contains(&name), "{name}");
        }
    }

    #[test]
    fn a_comment_marks_its_line_until_a_key_says_otherwise() {
        let mut ignores = Ignores::default();
        assert!(ignores.covers(&finding("kept.push(x); // leaktop: ignore")));
        assert!(!ignores.covers(&finding("print('leaktop: ignore')")));
        let marked = finding("kept.append(x)  # noqa  # leaktop:ignore");
        assert!(ignores.covers(&marked));
        ignores.mark(marked.id, false);
        assert!(!ignores.covers(&marked));
    }
}
