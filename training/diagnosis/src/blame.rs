//! Chooses, from a culprit's call stack, the line that the user should look at.

use std::fs;

use leaktop_protocol::finding::Excerpt;
use leaktop_protocol::site::{Line, Place, Site, SiteId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::snapshot::Snapshot;

/// How far below the culprit the line that stores its tensor is looked for.
const NEARBY_LINES: usize = 40;
const LONGEST_EXCERPT: usize = 200;

/// The user's source files, each read once so that later edits do not change what is shown.
#[derive(Debug, Default)]
pub struct Sources(FxHashMap<String, String>);

impl Sources {
    /// The text of `line` and of all after it.
    fn from(&mut self, line: &Line) -> impl Iterator<Item = &str> {
        let read = || fs::read(&line.file).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let text = self.0.entry(line.file.clone()).or_insert_with(|| read().unwrap_or_default());
        text.lines().skip(line.line.saturating_sub(1) as usize).map(str::trim)
    }

    pub fn excerpt(&mut self, line: &Line) -> Option<Excerpt> {
        let text = self.from(line).next()?.chars().take(LONGEST_EXCERPT).collect();
        Some(Excerpt { file: line.file.clone(), line: line.line, text })
    }

    /// The line at or shortly after `line` that puts something into `variable`.
    pub fn store_into(&mut self, variable: &str, line: &Line) -> Option<Excerpt> {
        let is_name = |c: char| c.is_alphanumeric() || c == '_';
        let stores = |text: &str| {
            let target = [".append(", ".extend(", ".add(", ".put(", ".insert(", "="].map(|sign| text.find(sign));
            let target = target.into_iter().flatten().min().map_or("", |end| &text[..end]);
            target.split(|c| !is_name(c)).any(|word| word == variable)
        };
        let below = self.from(line).take(NEARBY_LINES).position(stores)?;
        self.excerpt(&Line { file: line.file.clone(), line: line.line + below as u32 })
    }

    /// Whether the line hands its value to the caller, and so keeps nothing itself.
    fn returns_value(&mut self, line: &Line) -> bool {
        let is_rust = line.file.ends_with(".rs");
        let mut lines = self.from(line).peekable();
        if lines.peek().is_some_and(|text| text.starts_with("return ")) {
            return true;
        }
        let code = lines.map(|text| text.split("//").next().unwrap_or_default().trim_end());
        is_rust && code.take(NEARBY_LINES).find(|text| text.ends_with([';', '{', '}'])) == Some("}")
    }
}

/// What tells a line that keeps memory from a line that merely ran.
pub struct Blame<'a> {
    sites: &'a [Site],
    /// Sites with objects from earlier steps. The others have let go of all that they made.
    keeping: FxHashSet<SiteId>,
}

impl<'a> Blame<'a> {
    pub fn new(sites: &'a [Site], snapshot: &Snapshot) -> Self {
        let nodes = snapshot.nodes.iter().filter(|node| !node.is_accumulator).map(|node| (node.site, node.born));
        let objects = nodes.chain(snapshot.tensors.iter().map(|tensor| (tensor.site, tensor.born)));
        Self { sites, keeping: objects.filter(|&(_, born)| snapshot.is_old(born)).map(|(site, _)| site).collect() }
    }

    /// One place per line, in the order of `culprits`.
    pub fn places(&self, culprits: &[SiteId], sources: &mut Sources) -> Vec<Place> {
        let mut places = Vec::new();
        for site in culprits.iter().filter_map(|&id| self.sites.get(id as usize)) {
            let place = self.place(site, culprits, sources);
            if !places.contains(&place) {
                places.push(place);
            }
        }
        places
    }

    /// Climbs out of functions that only compute: those that return the tensor, or that run harmlessly elsewhere.
    fn place(&self, site: &Site, culprits: &[SiteId], sources: &mut Sources) -> Place {
        let is_harmless_twin = |other: &Site, depth: usize| {
            other.op == site.op
                && other.stack != site.stack
                && other.stack.starts_with(&site.stack[..=depth])
                && !self.keeping.contains(&other.id)
                && !culprits.contains(&other.id)
        };
        let mut depth = 0;
        while let Some(caller) = site.stack.get(depth + 1) {
            let only_computes = sources.returns_value(&site.stack[depth])
                || self.sites.iter().any(|other| is_harmless_twin(other, depth));
            if !only_computes || self.drives_training(caller) {
                break;
            }
            depth += 1;
        }
        Place { library: site.library.clone().filter(|_| depth == 0), ..site.place_at(site.stack.get(depth)) }
    }

    /// A line such as `trainer.fit()` is behind everything, so blaming it says nothing.
    fn drives_training(&self, line: &Line) -> bool {
        self.sites.iter().any(|site| site.in_optimizer && site.stack.contains(line))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blamed_line(source: &str, stacks: &[&[u32]]) -> Option<u32> {
        let line = |&line: &u32| Line { file: "train.rs".into(), line };
        let site = |(id, stack): (usize, &&[u32])| Site {
            id: id as SiteId,
            stack: stack.iter().map(line).collect(),
            ..Site::default()
        };
        let sites: Vec<_> = stacks.iter().enumerate().map(site).collect();
        let mut sources = Sources(FxHashMap::from_iter([("train.rs".into(), source.into())]));
        Blame::new(&sites, &Snapshot::default()).places(&[0], &mut sources)[0].line
    }

    #[test]
    fn a_function_that_returns_the_tensor_passes_the_blame_to_its_caller() {
        let source = "fn forward() {\n x.relu() // done;\n}\nkept.push(forward());\nrun();";
        assert_eq!(blamed_line(source, &[&[2, 4, 5]]), Some(4));
    }

    #[test]
    fn a_line_that_is_harmless_under_another_caller_is_innocent() {
        assert_eq!(blamed_line("", &[&[2, 4, 9], &[2, 7, 9]]), Some(4));
        assert_eq!(blamed_line("", &[&[2, 4, 9], &[3, 7, 9]]), Some(2));
    }
}
