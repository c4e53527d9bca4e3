//! Follows kept graphs down to their leaves, for the proof that a fix is safe.

use leaktop_diagnosis::Leaf;
use leaktop_protocol::site::{ADOPTED, SiteId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::objects::Ledger;
use crate::gate::Held;
use crate::shim::{Id, WeakNode};

/// The walk ends after this many nodes.
const MOST_NODES: usize = 100_000;

impl Ledger {
    /// The leaves behind the live nodes of `sites`, which are in order. `None` if not even one graph could be followed.
    pub fn leaves_behind(&self, sites: &[SiteId], held: &Held) -> Option<Vec<Leaf>> {
        let born = |node: &WeakNode| self.nodes.birth(node.id()).map(|birth| self.step - birth.age(self.step));
        let at_sites = self.nodes.entries().filter_map(|entry| {
            let birth = self.nodes.birth(entry.weak.id()).filter(|birth| sites.binary_search(&birth.site).is_ok())?;
            Some((birth, &entry.weak))
        });
        // It is not known when an untraced graph was made, or what was trained then. It is no less stale than later ones.
        let (untraced, traced): (Vec<_>, Vec<_>) = at_sites.partition(|(birth, _)| birth.is_untraced());
        if traced.is_empty() && !untraced.is_empty() {
            return None;
        }
        let mut roots =
            Vec::from_iter(traced.into_iter().map(|(birth, root)| (self.step - birth.age(self.step), root)));
        roots.sort_by_key(|&(step, _)| step);
        // A leaf is dated by the newer half of the graphs, so that a stray old one cannot vouch for an episode.
        let middle = roots.len().saturating_sub(1) / 2;
        roots.rotate_left(middle);

        let mut leaves: FxHashMap<Id, Leaf> = FxHashMap::default();
        let mut seen: FxHashSet<_> = roots.iter().map(|(_, root)| root.id()).collect();
        let (mut visits, mut next) = (0, Vec::new());
        for (index, (first_graph, root)) in roots.into_iter().enumerate() {
            let mut pending = vec![root.clone()];
            while let Some(node) = pending.pop() {
                visits += 1;
                if visits > MOST_NODES {
                    return (index > 0 && held.is_in_force()).then(|| leaves.into_values().collect());
                }
                let last_use = born(&node).unwrap_or(first_graph);
                node.next_nodes(&mut next);
                for node in next.drain(..) {
                    if let Some(leaf) = leaves.get_mut(&node.id()) {
                        leaf.last_use = leaf.last_use.max(last_use);
                    } else if let Some(leaf) = self.describe_leaf(&node, held) {
                        leaves.insert(node.id(), Leaf { first_graph, last_use, ..leaf });
                    } else if seen.insert(node.id()) {
                        pending.push(node);
                    }
                }
            }
        }
        held.is_in_force().then(|| leaves.into_values().collect())
    }

    fn describe_leaf(&self, node: &WeakNode, held: &Held) -> Option<Leaf> {
        let leaf = node.leaf(held)?;
        let address = leaf.tensor.id();
        let birth = self.tensors.birth(address).filter(|birth| birth.site != ADOPTED);
        Some(Leaf {
            address,
            born: birth.map_or(0, |birth| self.step - birth.age(self.step)),
            last_gradient: self.training.last_gradient(address),
            last_trained: self.training.last_trained(&leaf),
            ..Leaf::default()
        })
    }
}
