//! Decides which growing tensors and storages are the doing of leaked graphs.
//!
//! A graph may save a few entries of a buffer that grows by itself, and a stale word in a node may pass for a saved
//! tensor. So a site's growth is the graphs' only if they keep something from at least half of its steps.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashSet;

use crate::series::{Counter, Quantity, Trends};
use crate::snapshot::Snapshot;

/// For each growing counter, the steps in which some of its objects were made.
type Births = BTreeMap<Counter, FxHashSet<u64>>;

/// For the nodes of each leak, the growing counters of everything that they keep alive.
pub fn explained(snapshot: &Snapshot, leaks: &[FxHashSet<usize>], trends: &Trends) -> Vec<BTreeSet<Counter>> {
    let held: Vec<_> = leaks.iter().map(|nodes| births(snapshot, tensors_of(snapshot, nodes), trends)).collect();
    let all = births(snapshot, 0..snapshot.tensors.len(), trends);
    // The snapshot may reach further back for tensors than for nodes.
    let oldest = leaks.iter().flatten().map(|&node| snapshot.nodes[node].born).min().unwrap_or(0);
    let is_theirs = |counter: &Counter| {
        let trend = trends[counter];
        let since = trend.since.max(oldest);
        // Either overcounts: the first a series that rises unevenly, the second what is kept for a few steps only.
        let by_trend = snapshot.step.saturating_sub(since) / trend.period.max(1);
        let by_births = all[counter].iter().filter(|&&born| born >= since).count();
        let kept: FxHashSet<_> = held.iter().filter_map(|held| held.get(counter)).flatten().collect();
        2 * kept.len() >= by_births.min(by_trend as usize)
    };
    let theirs: BTreeSet<_> = all.keys().copied().filter(is_theirs).collect();
    let counters = |(nodes, held): (&FxHashSet<usize>, &Births)| {
        // Saved outputs have no tensor of their own in the ledger, but their storages have the node's site.
        let sites: FxHashSet<_> = nodes.iter().map(|&node| snapshot.nodes[node].site).collect();
        let own = sites.into_iter().flat_map(|site| [(Quantity::Nodes, site), (Quantity::Bytes, site)]);
        let saved = held.keys().copied().filter(|counter| theirs.contains(counter));
        own.filter(|counter| trends.contains_key(counter)).chain(saved).collect()
    };
    leaks.iter().zip(&held).map(counters).collect()
}

/// The tensors that these nodes have made or keep, with their bases and gradients.
fn tensors_of(snapshot: &Snapshot, nodes: &FxHashSet<usize>) -> impl Iterator<Item = usize> {
    let is_result = |tensor: &usize| snapshot.tensors[*tensor].grad_fn.is_some_and(|node| nodes.contains(&node));
    let mut pending: Vec<_> = (0..snapshot.tensors.len()).filter(is_result).collect();
    for node in nodes.iter().map(|&node| &snapshot.nodes[node]) {
        pending.extend(node.saved.iter().chain(&node.leaf));
    }
    let mut seen = FxHashSet::default();
    while let Some(index) = pending.pop() {
        if seen.insert(index) {
            pending.extend(snapshot.tensors[index].base.iter().chain(&snapshot.tensors[index].grad));
        }
    }
    seen.into_iter()
}

fn births(snapshot: &Snapshot, tensors: impl Iterator<Item = usize>, trends: &Trends) -> Births {
    let mut births = Births::new();
    for tensor in tensors.map(|index| &snapshot.tensors[index]) {
        let storage = tensor.storage.map(|storage| &snapshot.storages[storage]);
        let of_storage = storage.map(|storage| ((Quantity::Bytes, storage.site), storage.born));
        for (counter, born) in [((Quantity::Tensors, tensor.site), tensor.born)].into_iter().chain(of_storage) {
            if trends.contains_key(&counter) {
                births.entry(counter).or_default().insert(born);
            }
        }
    }
    births
}
