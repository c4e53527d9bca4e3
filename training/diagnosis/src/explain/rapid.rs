//! Explains rapid growth from one snapshot, since there is no time to watch each site's floor.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use leaktop_protocol::finding::Growth;
use leaktop_protocol::site::{ADOPTED, Site, SiteId};
use leaktop_protocol::text::counted;
use rustc_hash::{FxHashMap, FxHashSet};

use super::leak::{Leak, Mechanism, kept_tensor, spread};
use crate::policy::rapid::FEWEST_RISES;
use crate::series::{Counter, Quantity, RapidGrowth, Trend, Trends, growth_of};
use crate::snapshot::{Snapshot, Storage};

/// The leak behind some rapid growth, and what it adds with each step or pass.
pub fn explain(growth: &RapidGrowth, snapshot: &Snapshot, sites: &[Site]) -> Option<(Leak, Growth)> {
    let trends = trends(growth, snapshot);
    let rate = |leak: &Leak| growth_of(&trends, &leak.counters);
    let is_most = |bytes: f64| 2.0 * bytes >= growth.rate / growth.period;

    let leak = match graphs(snapshot, &trends).filter(|(leak, _)| is_most(rate(leak).bytes)) {
        // One pass through a deep model piles up graphs too, but never comes back to a weight.
        Some((_, nodes)) if growth.per_pass && !uses_weights_again(snapshot, &nodes) => return None,
        Some((leak, _)) => leak,
        None if growth.per_pass && is_one_pass(snapshot, growth) => return None,
        None => {
            let mut leaks = super::leaks(snapshot, &trends, sites);
            let is_set_up = |leak: &Leak| matches!(leak.mechanism, Mechanism::Parameters | Mechanism::OptimizerState);
            leaks.retain(|leak| leak.mechanism != Mechanism::Gradients && !(growth.per_pass && is_set_up(leak)));
            // Several lines may pile up side by side, as a cache's keys and values do.
            let together: f64 = leaks.iter().map(|leak| rate(leak).bytes).sum();
            leaks.into_iter().max_by(|a, b| rate(a).bytes.total_cmp(&rate(b).bytes)).filter(|_| is_most(together))?
        }
    };
    let per_step = rate(&leak);
    Some((Leak { parts: Vec::new(), ..leak }, per_step))
}

/// The counters with an object from about every rise.
fn trends(growth: &RapidGrowth, snapshot: &Snapshot) -> Trends {
    let steps = if growth.per_pass { 1 } else { (growth.rises as f64 * growth.period).ceil() as u64 };
    let since = (snapshot.step + 1).saturating_sub(steps);
    let nodes = snapshot
        .nodes
        .iter()
        .filter(|node| !node.is_accumulator)
        .map(|node| (Quantity::Nodes, node.site, node.born, 1));
    let tensors = snapshot.tensors.iter().map(|tensor| (Quantity::Tensors, tensor.site, tensor.born, 1));
    let storages = snapshot.storages.iter().map(|storage| (Quantity::Bytes, storage.site, storage.born, storage.bytes));
    let mut made: BTreeMap<Counter, Vec<(u64, u64)>> = BTreeMap::new();
    for (quantity, site, born, amount) in nodes.chain(tensors).chain(storages) {
        if site != ADOPTED && born >= since {
            made.entry((quantity, site)).or_default().push((born, amount));
        }
    }
    // A snapshot holds only the newest objects, so a great many passes need not all be there.
    let fewest = growth.rises.min(FEWEST_RISES) as usize;
    let span = growth.rises as f64 * growth.period;
    let trends = made.into_iter().filter_map(|(counter, objects)| {
        let rises = if growth.per_pass {
            objects.len()
        } else {
            BTreeSet::from_iter(objects.iter().map(|object| object.0)).len()
        };
        let amount: u64 = objects.iter().map(|object| object.1).sum();
        // One tensor that is made anew each time, and ever larger.
        let is_whole_pile = counter.0 == Quantity::Bytes && rises == 1 && amount as f64 >= growth.gain();
        let trend =
            Trend { rate: amount as f64 / span, since, period: growth.period as u64, persistence: 1.0, lasting: true };
        (rises >= fewest || (is_whole_pile && growth.rises >= 2 * FEWEST_RISES)).then_some((counter, trend))
    });
    trends.collect()
}

/// The graphs that pile up, blamed on the heads that keep most of them, and their nodes.
fn graphs(snapshot: &Snapshot, trends: &Trends) -> Option<(Leak, FxHashSet<usize>)> {
    let mut heads: BTreeMap<SiteId, Vec<usize>> = BTreeMap::new();
    snapshot.heads().into_iter().for_each(|head| heads.entry(snapshot.nodes[head].site).or_default().push(head));
    heads.retain(|&site, _| trends.contains_key(&(Quantity::Nodes, site)));
    let mut holders: Vec<_> = heads.into_iter().map(|(site, heads)| (site, snapshot.reach(&heads), heads)).collect();
    holders.sort_by_key(|(_, reach, _)| Reverse(reach.len()));
    let most = holders.first()?.1.len();
    // The loop's own variables keep only the latest pass.
    holders.retain(|(_, reach, _)| 3 * reach.len() > 2 * most);
    let nodes: FxHashSet<_> = holders.iter().flat_map(|(_, reach, _)| reach.iter().copied()).collect();

    let (site, reach, heads) = &holders[0];
    let links = reach
        .iter()
        .filter(|&&node| snapshot.nodes[node].site == *site && !snapshot.nodes[node].is_accumulator)
        .count();
    let head = &snapshot.nodes[heads[0]].name;
    let (mechanism, evidence) = match heads.len() {
        1 => (
            Mechanism::Chain,
            format!("one graph of {}, joined by {links} × {head}", counted(reach.len() as u64, "node")),
        ),
        count => (
            Mechanism::KeptGraphs,
            format!("{count} graphs of {}, ending in {head}", counted((reach.len() / count) as u64, "node")),
        ),
    };
    let heads: FxHashSet<_> = heads.iter().collect();
    let kept: Vec<_> =
        snapshot.tensors.iter().filter(|tensor| tensor.grad_fn.is_some_and(|node| heads.contains(&node))).collect();

    let saved = nodes.iter().flat_map(|&node| &snapshot.nodes[node].saved).map(|&tensor| &snapshot.tensors[tensor]);
    let saved = saved.flat_map(|tensor| {
        tensor.storage.map(|storage| snapshot.storages[storage].site).into_iter().chain([tensor.site])
    });
    let members: FxHashSet<_> = nodes.iter().map(|&node| snapshot.nodes[node].site).chain(saved).collect();
    let leak = Leak {
        mechanism,
        culprits: holders.iter().map(|holder| holder.0).collect(),
        counters: trends.keys().filter(|counter| members.contains(&counter.1)).copied().collect(),
        evidence: vec![evidence],
        kept: spread(&kept).into_iter().map(|tensor| kept_tensor(snapshot, tensor)).collect(),
        ..Leak::default()
    };
    Some((leak, nodes))
}

/// Whether most of the growth is what a single pass has saved for backward. Layers that are alike make it look like a pile.
fn is_one_pass(snapshot: &Snapshot, growth: &RapidGrowth) -> bool {
    let saved = snapshot.nodes.iter().flat_map(|node| &node.saved).map(|&tensor| &snapshot.tensors[tensor]);
    let results = snapshot.tensors.iter().filter(|tensor| tensor.grad_fn.is_some());
    let sites: FxHashSet<_> = snapshot.nodes.iter().filter(|node| !node.is_accumulator).map(|node| node.site).collect();
    let storages: FxHashSet<_> = saved.chain(results).filter_map(|tensor| tensor.storage).collect();
    // A node saves its own result as a copy that no operator has returned, so that is known only by its site.
    let is_activation = |(index, storage): &(usize, &Storage)| {
        storage.born == snapshot.step && (storages.contains(index) || sites.contains(&storage.site))
    };
    let bytes: u64 = snapshot.storages.iter().enumerate().filter(is_activation).map(|(_, storage)| storage.bytes).sum();
    let are_few_heads = (snapshot.heads().len() as u64) < growth.rises;
    2.0 * bytes as f64 >= growth.gain()
        && !uses_weights_again(snapshot, &(0..snapshot.nodes.len()).collect())
        && are_few_heads
}

/// Whether most of the weights behind `nodes` are used more than once.
fn uses_weights_again(snapshot: &Snapshot, nodes: &FxHashSet<usize>) -> bool {
    let mut users: FxHashMap<usize, usize> = FxHashMap::default();
    nodes.iter().flat_map(|&node| &snapshot.nodes[node].next).for_each(|&next| *users.entry(next).or_default() += 1);
    let weights: FxHashSet<_> = nodes.iter().copied().filter(|&node| snapshot.nodes[node].is_accumulator).collect();
    // Under autocast, all passes share one cast of each weight.
    let weight_of = |node: usize| match snapshot.nodes[node].next[..] {
        [weight] => weight,
        _ => node,
    };
    let used_again = users.into_iter().filter(|&(_, users)| users > 1).map(|(node, _)| weight_of(node));
    2 * used_again.filter(|node| weights.contains(node)).collect::<FxHashSet<_>>().len() >= weights.len().max(1)
}
