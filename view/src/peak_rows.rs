//! A peak as the screen and the reports lay it out: its roles, lines, modules and tensors.

use std::cmp::Reverse;

use leaktop_protocol::event::Language;
use leaktop_protocol::peak::{ModuleBytes, Peak, Role, TensorBytes};
use leaktop_protocol::site::Place;
use leaktop_protocol::text::{count, short_bytes};

use crate::run::Run;

/// No list shows more rows than this.
pub const MOST_ROWS: usize = 200;

impl Run {
    /// What its peak is the census of. The kernel's kill leaves no time for one, so the last peak stands.
    pub fn peak_name(&self) -> &'static str {
        match self.oom() {
            Some(oom) if oom.kills.is_some() => "last peak",
            Some(_) => "at the failure",
            None => "peak",
        }
    }

    /// In a tch program, scopes stand for modules.
    pub fn modules_heading(&self) -> &'static str {
        match self.start.as_ref().map(|start| start.language) {
            Some(Language::Rust) => "by scope",
            _ => "by module",
        }
    }
}

/// `4.1 GiB on cuda:0 in step 20, at train.py:20 (aten::addmm)`, and how far the `run` has risen since.
pub fn title(run: &Run, peak: &Peak) -> String {
    let mut title = format!("{} on {} in step {}", short_bytes(peak.bytes), peak.device, count(peak.step));
    let site = peak.site.as_ref().filter(|site| **site != Place::default());
    title.extend(site.map(|site| format!(", at {site}")));
    let op = peak.op.as_ref().filter(|_| site.is_none_or(|site| site.op.is_none()));
    title.extend(op.map(|op| format!(" ({op})")));
    let later = run.latest_peak().filter(|&(bytes, _)| short_bytes(bytes) != short_bytes(peak.bytes));
    title.extend(later.map(|(bytes, step)| format!("; step {} has reached {}", count(step), short_bytes(bytes))));
    title
}

/// The roles that have any bytes.
pub fn roles(peak: &Peak) -> impl Iterator<Item = (Role, u64)> {
    peak.roles.all().into_iter().filter(|&(_, bytes)| bytes > 0)
}

/// The part of the peak that some bytes are, from 0 to 1.
pub fn share(peak: &Peak, bytes: u64) -> f64 {
    (bytes as f64 / peak.bytes.max(1) as f64).min(1.0)
}

/// `25%`, or `<1%`.
pub fn percent(peak: &Peak, bytes: u64) -> String {
    match 100.0 * share(peak, bytes) {
        percent if percent < 1.0 && bytes > 0 => "<1%".to_owned(),
        percent => format!("{percent:.0}%"),
    }
}

/// `activations 1.2 GiB 30%`.
pub fn role_label(peak: &Peak, (role, bytes): (Role, u64)) -> String {
    format!("{role} {} {}", short_bytes(bytes), percent(peak, bytes))
}

/// Where something was made.
pub fn place_label(place: &Place) -> String {
    if *place == Place::default() { "before the monitor".to_owned() } else { place.to_string() }
}

/// What some tensors take together, and `12 × float32[64, 512]`.
pub fn tensor_label(tensors: &TensorBytes) -> (u64, String) {
    let shape = tensors.shape.as_deref().unwrap_or("unknown shape");
    let label = if tensors.count > 1 { format!("{} × {shape}", count(tensors.count)) } else { shape.to_owned() };
    (tensors.bytes.saturating_mul(tensors.count), label)
}

/// One row of the tree of modules.
#[derive(Clone, Debug)]
pub struct Branch<'a> {
    /// The lines of the tree, and the module's path from the row that it hangs on.
    pub label: String,
    /// The module.
    pub module: &'a ModuleBytes,
}

/// The path of `inner` from `outer`, if it is inside that.
fn path_from<'a>(outer: &ModuleBytes, inner: &'a ModuleBytes) -> Option<&'a str> {
    inner.name.strip_prefix(&outer.name)?.strip_prefix('.')
}

/// The `most` largest modules as a tree. One that is all in a single module within it shares that one's row.
pub fn module_tree(peak: &Peak, most: usize) -> Vec<Branch<'_>> {
    let mut all: Vec<_> = peak.modules.iter().collect();
    all.sort_by_key(|module| (Reverse(module.bytes), module.name.matches('.').count()));
    all.truncate(2 * MOST_ROWS);
    let is_wrapper =
        |outer: &ModuleBytes| all.iter().any(|inner| inner.bytes == outer.bytes && path_from(outer, inner).is_some());
    let shown: Vec<_> = all.iter().copied().filter(|module| !is_wrapper(module)).take(most.min(MOST_ROWS)).collect();
    let parent_of = |module: &&ModuleBytes| {
        let outer = (0..shown.len()).filter(|&index| path_from(shown[index], module).is_some());
        outer.max_by_key(|&index| shown[index].name.len())
    };
    let mut tree = Tree { parents: shown.iter().map(parent_of).collect(), modules: shown, rows: Vec::new() };
    tree.grow(None, "");
    tree.rows
}

struct Tree<'a> {
    modules: Vec<&'a ModuleBytes>,
    parents: Vec<Option<usize>>,
    rows: Vec<Branch<'a>>,
}

impl Tree<'_> {
    fn grow(&mut self, parent: Option<usize>, indent: &str) {
        let children: Vec<_> = (0..self.modules.len()).filter(|&index| self.parents[index] == parent).collect();
        for &index in &children {
            let module = self.modules[index];
            let (fork, trunk) = match parent {
                None => ("", ""),
                Some(_) if children.last() == Some(&index) => ("└ ", "  "),
                Some(_) => ("├ ", "│ "),
            };
            let path = parent.and_then(|parent| path_from(self.modules[parent], module)).unwrap_or(&module.name);
            self.rows.push(Branch { label: format!("{indent}{fork}{path}"), module });
            self.grow(Some(index), &format!("{indent}{trunk}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tree_keeps_the_largest_modules_under_their_parents_and_folds_wrappers() {
        let sizes = [
            ("net", 100),
            ("net.layers", 70),
            ("net.layers.1", 40),
            ("net.layers.1.mlp", 40),
            ("net.layers.10", 30),
            ("net.head", 20),
            ("network", 5),
        ];
        let module = |(name, bytes): (&str, u64)| ModuleBytes { name: name.into(), bytes, activations: 0 };
        let peak = Peak { modules: sizes.map(module).into(), ..Peak::default() };
        let labels = |most| module_tree(&peak, most).into_iter().map(|branch| branch.label).collect::<Vec<_>>();
        assert_eq!(labels(9), ["net", "├ layers", "│ ├ 1.mlp", "│ └ 10", "└ head", "network"]);
        assert_eq!(labels(3), ["net", "└ layers", "  └ 1.mlp"]);
    }
}
