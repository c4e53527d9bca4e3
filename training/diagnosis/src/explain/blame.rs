//! Chooses, from a culprit's call stack, the line that the user should look at.

use leaktop_protocol::site::{Line, Place, Site, SiteId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::snapshot::Snapshot;
use crate::sources::Sources;

/// What tells a line that keeps memory from a line that merely ran.
pub struct Blame<'a> {
    sites: &'a [Site],
    /// Sites with objects from earlier steps. The others have let go of all that they made.
    keeping: FxHashSet<SiteId>,
    /// The sites of each operator and innermost line.
    alike: FxHashMap<(&'a str, &'a Line), Vec<&'a Site>>,
    /// Lines such as `trainer.fit()`, which are behind everything, so that blaming them says nothing.
    drivers: FxHashSet<&'a Line>,
}

impl<'a> Blame<'a> {
    pub fn new(sites: &'a [Site], snapshot: &Snapshot) -> Self {
        let nodes = snapshot.nodes.iter().filter(|node| !node.is_accumulator).map(|node| (node.site, node.born));
        let objects = nodes.chain(snapshot.tensors.iter().map(|tensor| (tensor.site, tensor.born)));
        let keeping = objects.filter(|&(_, born)| snapshot.is_old(born)).map(|(site, _)| site).collect();
        let mut alike: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (site, line) in sites.iter().filter_map(|site| Some((site, site.stack.first()?))) {
            alike.entry((site.op.as_str(), line)).or_default().push(site);
        }
        let drivers = sites.iter().filter(|site| site.in_optimizer).flat_map(|site| &site.stack).collect();
        Self { sites, keeping, alike, drivers }
    }

    /// One place per line, in the order of `culprits`.
    pub fn places(&self, culprits: &[SiteId], sources: &mut Sources) -> Vec<Place> {
        let (all, mut seen) = (culprits.iter().copied().collect(), FxHashSet::default());
        let places =
            culprits.iter().filter_map(|&id| self.sites.get(id as usize)).map(|site| self.place(site, &all, sources));
        places.filter(|place| seen.insert(place.clone())).collect()
    }

    /// Climbs out of functions that only compute: those that return the tensor, or that run harmlessly elsewhere.
    fn place(&self, site: &Site, culprits: &FxHashSet<SiteId>, sources: &mut Sources) -> Place {
        let is_harmless_twin = |other: &Site, depth: usize| {
            other.stack != site.stack
                && other.stack.starts_with(&site.stack[..=depth])
                && !self.keeping.contains(&other.id)
                && !culprits.contains(&other.id)
        };
        let mut depth = 0;
        while let Some(caller) = site.stack.get(depth + 1) {
            let only_computes = sources.returns_value(&site.stack[depth])
                || self.alike[&(site.op.as_str(), &site.stack[0])].iter().any(|other| is_harmless_twin(other, depth));
            if !only_computes || self.drivers.contains(caller) {
                break;
            }
            depth += 1;
        }
        Place { library: site.library.clone().filter(|_| depth == 0), ..site.place_at(site.stack.get(depth)) }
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
        let mut sources = Sources(FxHashMap::from_iter([(
            "train.rs".into(),
            source.lines().map(|text| text.trim().into()).collect(),
        )]));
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
