//! Sums up the leaves behind single graphs, by which `detach` tells whether a trainer is still using one.

use rustc_hash::FxHashMap;

use super::objects::Ledger;
use crate::gate::Held;
use crate::shim::{Id, Leaf, WeakNode};

/// What the leaves behind one node have in common.
#[derive(Clone, Copy, Default)]
pub struct Reach {
    /// Of the leaves that have ever been trained, the step of the one that was trained longest ago.
    pub least_trained: Option<u64>,
    /// The same among those that have had a gradient since, and wait for their update.
    pub least_trained_waiting: Option<u64>,
    /// Whether backward has ever reached any of them.
    pub has_had_gradient: bool,
    /// The bits that the caller has given to any of them.
    pub marks: u8,
}

impl Reach {
    fn join(self, other: Self) -> Self {
        let least = |one: Option<u64>, other| one.into_iter().chain(other).min();
        Self {
            least_trained: least(self.least_trained, other.least_trained),
            least_trained_waiting: least(self.least_trained_waiting, other.least_trained_waiting),
            has_had_gradient: self.has_had_gradient || other.has_had_gradient,
            marks: self.marks | other.marks,
        }
    }
}

/// Graphs share nodes, so it remembers each node's answer. It is good for one closing of the gate.
pub struct Reaches<'a, Mark> {
    ledger: &'a Ledger,
    held: &'a Held<'a>,
    mark: Mark,
    /// The references keep the ids from being used again.
    known: &'a mut FxHashMap<Id, (WeakNode, Reach)>,
}

impl<'a, Mark: FnMut(Id) -> u8> Reaches<'a, Mark> {
    /// `mark` gives the bits of a leaf. `known` starts empty, and must be dropped only after the gate has opened.
    pub fn new(
        ledger: &'a Ledger,
        held: &'a Held<'a>,
        known: &'a mut FxHashMap<Id, (WeakNode, Reach)>,
        mark: Mark,
    ) -> Self {
        Self { ledger, held, mark, known }
    }

    pub fn of(&mut self, root: &WeakNode) -> Reach {
        // A chain can have a million nodes, so this does not recurse. A node waits for those that it points to.
        let (mut pending, mut next) = (vec![root.clone()], Vec::new());
        while let Some(node) = pending.pop() {
            if self.known.contains_key(&node.id()) {
                continue;
            }
            node.next_nodes(&mut next);
            let leaf = next.is_empty().then(|| node.leaf(self.held)).flatten();
            let own = leaf.map(|leaf| self.of_leaf(&leaf)).unwrap_or_default();
            match next.iter().try_fold(own, |all, next| Some(all.join(self.known.get(&next.id())?.1))) {
                Some(reach) => _ = self.known.insert(node.id(), (node, reach)),
                None => pending.extend([node].into_iter().chain(next.drain(..))),
            }
            next.clear();
        }
        self.known.get(&root.id()).map(|&(_, reach)| reach).unwrap_or_default()
    }

    fn of_leaf(&mut self, leaf: &Leaf) -> Reach {
        let least_trained = self.ledger.training.last_trained(leaf);
        let least_trained_waiting = least_trained.filter(|_| !self.ledger.training.is_updated(leaf));
        let has_had_gradient = self.ledger.training.last_gradient(leaf.tensor.id()).is_some();
        Reach { least_trained, least_trained_waiting, has_had_gradient, marks: (self.mark)(leaf.tensor.id()) }
    }
}
