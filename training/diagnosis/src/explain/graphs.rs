//! Finds what keeps growing autograd graphs alive.
//!
//! The line that made most of the nodes is usually innocent. The culprit is either a *link*, the
//! node that each step hands to the next, or a *head*, a node that only a variable keeps alive.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use leaktop_protocol::site::SiteId;
use leaktop_protocol::text;
use rustc_hash::{FxHashMap, FxHashSet};

use super::leak::{Leak, Mechanism, group, is_cast, kept_tensor, sample, spread};
use super::{cycles, holdings};
use crate::policy::objects::{LOOP_SAMPLE, MOST_CANDIDATES, REPEATS};
use crate::series::{Counter, Quantity, Trends};
use crate::snapshot::Snapshot;

struct Culprit {
    site: SiteId,
    /// Further sites of heads, which are too many to tell apart.
    others: Vec<SiteId>,
    is_link: bool,
    roots: Vec<usize>,
    reach: FxHashSet<usize>,
}

pub fn leaks(snapshot: &Snapshot, trends: &Trends) -> Vec<Leak> {
    if !trends.keys().any(|counter| counter.0 == Quantity::Nodes) {
        return Vec::new();
    }
    let grows = |node: &usize| trends.contains_key(&(Quantity::Nodes, snapshot.nodes[*node].site));
    let shared = accumulators_of_parameters(snapshot);
    let culprit = |(site, roots): (SiteId, Vec<usize>), is_link| {
        let reach = snapshot.reach(&roots).into_iter().filter(|node| !shared.contains(node)).collect();
        Culprit { site, others: Vec::new(), is_link, roots, reach }
    };

    let order = snapshot.inputs_first();
    let carried = by_site(snapshot, carried_nodes(snapshot).into_iter().filter(grows));
    let links = carried
        .into_iter()
        .take(MOST_CANDIDATES)
        .filter(|(_, nodes)| longest_chain(snapshot, &order, nodes) >= REPEATS);
    let mut culprits: Vec<_> = links.map(|link| culprit(link, true)).collect();
    let mut heads = by_site(snapshot, snapshot.heads().into_iter().filter(grows)).into_iter();
    for (site, heads) in heads.by_ref().take(MOST_CANDIDATES) {
        if let Some(link) = culprits.iter_mut().find(|link| link.site == site) {
            link.reach.extend(snapshot.reach(&heads).into_iter().filter(|node| !shared.contains(node)));
        } else if heads.len() > REPEATS {
            culprits.push(culprit((site, heads), false));
        }
    }
    let (others, roots): (Vec<_>, Vec<_>) = heads.filter(|(_, heads)| heads.len() > REPEATS).unzip();
    if let Some((&site, others)) = others.split_first() {
        culprits.push(Culprit { others: others.to_vec(), ..culprit((site, roots.concat()), false) });
    }
    culprits.sort_by_key(|culprit| (!culprit.is_link, Reverse(culprit.reach.len())));

    let overlap = |a: &Culprit, b: &Culprit| a.reach.iter().any(|node| b.reach.contains(node) && grows(node));
    let groups = group(culprits, overlap);
    let nodes = |culprits: &Vec<Culprit>| culprits.iter().flat_map(|culprit| culprit.reach.iter().copied()).collect();
    let counters = holdings::explained(snapshot, &groups.iter().map(nodes).collect::<Vec<_>>(), trends);
    let whole = |(culprits, counters): (&Vec<Culprit>, _)| {
        let inner = inner_culprits(snapshot, culprits, trends);
        let whole = leak(snapshot, &Vec::from_iter(culprits), counters);
        Leak { parts: parts(snapshot, culprits, &inner, &whole, trends), ..whole }
    };
    groups.iter().zip(counters).map(whole).collect()
}

/// The sites within these culprits' graphs whose results pile up although no node has saved them, as a hook's do.
fn inner_culprits(snapshot: &Snapshot, culprits: &[Culprit], trends: &Trends) -> Vec<Culprit> {
    let saved = snapshot.nodes.iter().flat_map(|node| &node.saved).copied();
    let owned: FxHashSet<_> = saved.chain(snapshot.tensors.iter().filter_map(|tensor| tensor.base)).collect();
    let is_inner = |node: &usize| {
        let site = snapshot.nodes[*node].site;
        [Quantity::Tensors, Quantity::Nodes].iter().all(|&quantity| trends.contains_key(&(quantity, site)))
            && culprits.iter().all(|culprit| culprit.site != site)
            && culprits.iter().any(|culprit| culprit.reach.contains(node))
    };
    let free = snapshot.tensors.iter().enumerate().filter(|(index, _)| !owned.contains(index));
    let sites = by_site(snapshot, free.filter_map(|(_, tensor)| tensor.grad_fn).filter(is_inner)).into_iter();
    let culprit = |(site, roots): (SiteId, Vec<usize>)| {
        let reach = roots.iter().copied().collect();
        Culprit { site, others: Vec::new(), is_link: false, roots, reach }
    };
    sites.filter(|(_, roots)| roots.len() > REPEATS).take(MOST_CANDIDATES).map(culprit).collect()
}

/// A leak for each culprit but the first of `whole`, with the counters of the nodes that no other culprit keeps.
fn parts(snapshot: &Snapshot, culprits: &[Culprit], inner: &[Culprit], whole: &Leak, trends: &Trends) -> Vec<Leak> {
    let mut times_reached: FxHashMap<usize, usize> = FxHashMap::default();
    culprits.iter().flat_map(|culprit| &culprit.reach).for_each(|&node| *times_reached.entry(node).or_default() += 1);
    let is_part = |culprit: &&Culprit| culprit.site != whole.culprits[0] && culprit.others.is_empty();
    let parts: Vec<_> = culprits.iter().chain(inner).filter(is_part).collect();
    let own_nodes = |culprit: &&Culprit| {
        let alone = culprit.reach.iter().filter(|node| times_reached.get(node) == Some(&1));
        alone.chain(&culprit.roots).copied().collect()
    };
    let counters = holdings::explained(snapshot, &Vec::from_iter(parts.iter().map(own_nodes)), trends);
    let part = |(culprit, mut counters): (&Culprit, BTreeSet<Counter>)| {
        counters.retain(|counter| counter.1 != whole.culprits[0]);
        leak(snapshot, &[culprit], counters)
    };
    parts.into_iter().zip(counters).map(part).collect()
}

/// Accumulators that outlive steps. Every graph of a model shares them, which does not make two leaks one.
fn accumulators_of_parameters(snapshot: &Snapshot) -> FxHashSet<usize> {
    let nodes = &snapshot.nodes;
    let edges = nodes.iter().flat_map(|node| node.next.iter().map(move |&next| (node.born, next)));
    edges.filter(|&(born, next)| nodes[next].is_accumulator && nodes[next].born + 1 < born).map(|edge| edge.1).collect()
}

/// Nodes that a later step built upon.
fn carried_nodes(snapshot: &Snapshot) -> BTreeSet<usize> {
    let nodes = &snapshot.nodes;
    let edges = nodes.iter().flat_map(|node| node.next.iter().map(move |&next| (node.born, next)));
    edges.filter(|&(born, next)| !nodes[next].is_accumulator && nodes[next].born < born).map(|edge| edge.1).collect()
}

/// The sites of `nodes` with their nodes, those with the most first.
fn by_site(snapshot: &Snapshot, nodes: impl Iterator<Item = usize>) -> Vec<(SiteId, Vec<usize>)> {
    let mut sites: BTreeMap<SiteId, Vec<usize>> = BTreeMap::new();
    nodes.for_each(|node| sites.entry(snapshot.nodes[node].site).or_default().push(node));
    let mut sites: Vec<_> = sites.into_iter().collect();
    sites.sort_by_key(|(_, nodes)| Reverse(nodes.len()));
    sites
}

/// How many times the longest path comes back to one of `links` in an earlier step.
fn longest_chain(snapshot: &Snapshot, inputs_first: &[usize], links: &[usize]) -> usize {
    let links: FxHashSet<_> = links.iter().copied().collect();
    // Per node: the links on its best path, and the step of the newest of them.
    let mut best = vec![(0, 0); snapshot.nodes.len()];
    for &index in inputs_first {
        let node = &snapshot.nodes[index];
        let (count, step) = node.next.iter().map(|&next| best[next]).max().unwrap_or_default();
        best[index] = if links.contains(&index) && step < node.born { (count + 1, node.born) } else { (count, step) };
    }
    best.iter().map(|&(count, _): &(usize, u64)| count.saturating_sub(1)).max().unwrap_or_default()
}

fn leak(snapshot: &Snapshot, culprits: &[&Culprit], counters: BTreeSet<Counter>) -> Leak {
    let first = culprits.iter().find(|culprit| culprit.is_link).unwrap_or(&culprits[0]);
    let mut kept: Vec<_> = (0..snapshot.tensors.len())
        .filter(|&tensor| snapshot.tensors[tensor].grad_fn.is_some_and(|node| snapshot.nodes[node].site == first.site))
        .collect();
    let (mechanism, evidence) = if first.is_link {
        // Older tensors of a chain are held by the chain itself; the variable has the newest.
        let made = |tensor: &usize| snapshot.tensors[*tensor].grad_fn.map(|node| snapshot.nodes[node].born);
        let newest = kept.iter().map(made).max().flatten();
        kept.retain(|tensor| made(tensor) == newest);
        let saved: FxHashSet<_> = snapshot.nodes.iter().flat_map(|node| &node.saved).collect();
        if !kept.iter().all(|tensor| saved.contains(tensor)) {
            kept.retain(|tensor| !saved.contains(tensor));
        }
        (Mechanism::Chain, cycles::repeating_link(snapshot, &first.roots).into_iter().collect())
    } else {
        let heads: FxHashSet<_> = first.roots.iter().collect();
        kept.retain(|&tensor| snapshot.tensors[tensor].grad_fn.is_some_and(|node| heads.contains(&node)));
        match cycles::common_loop(snapshot, &sample(&kept, LOOP_SAMPLE)) {
            Some((mechanism, path)) => (mechanism, vec![path]),
            None => (Mechanism::KeptGraphs, vec![kept_graphs(snapshot, first, kept.first().copied())]),
        }
    };
    let others = culprits
        .iter()
        .flat_map(|culprit| std::iter::once(&culprit.site).chain(&culprit.others))
        .copied()
        .filter(|&site| site != first.site);
    Leak {
        mechanism,
        culprits: std::iter::once(first.site).chain(others).collect(),
        counters,
        evidence,
        are_casts: !first.is_link && kept.iter().all(|&tensor| is_cast(&snapshot.tensors[tensor])),
        kept: spread(&kept).into_iter().map(|tensor| kept_tensor(snapshot, &snapshot.tensors[tensor])).collect(),
        parts: Vec::new(),
    }
}

fn kept_graphs(snapshot: &Snapshot, culprit: &Culprit, example: Option<usize>) -> String {
    let nodes = culprit.reach.len().div_ceil(culprit.roots.len()) as u64;
    let tensor = example.map_or_else(|| "tensor".to_owned(), |tensor| snapshot.tensors[tensor].describe());
    let head = &snapshot.nodes[culprit.roots[0]].name;
    format!("each kept {tensor} holds {}, ending in {head}", text::counted(nodes, "node"))
}
