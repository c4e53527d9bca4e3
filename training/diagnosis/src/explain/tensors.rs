//! Finds the leaks that have no graph: tensors, parameters and optimizer state that pile up.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use leaktop_protocol::site::{Site, SiteId};
use leaktop_protocol::text;
use rustc_hash::{FxHashMap, FxHashSet};

use super::leak::{Leak, Mechanism, group, is_cast, kept_tensor, spread};
use crate::holder::Kept;
use crate::policy::objects::{FEW_STORAGES, PIN_BYTES, PIN_RATIO};
use crate::series::{Counter, Quantity, Trends, growth_of};
use crate::snapshot::{Snapshot, Tensor};

/// Whether `visible` bytes of elements keep a much larger storage alive.
pub fn pins(visible: u64, storage_bytes: u64) -> bool {
    storage_bytes >= PIN_BYTES && visible.saturating_mul(PIN_RATIO) <= storage_bytes
}

/// The tensors of one site that grows.
struct SiteTensors<'a> {
    site: &'a Site,
    tensors: Vec<&'a Tensor>,
    counters: BTreeSet<Counter>,
    shapes: FxHashSet<&'a [i64]>,
    /// The sites of these tensors' gradients and bases, which they keep alive.
    dependants: BTreeSet<SiteId>,
    is_parameters: bool,
}

/// The leaks among the counters that are not `in_graphs`.
pub fn leaks(snapshot: &Snapshot, trends: &Trends, sites: &[Site], in_graphs: &BTreeSet<Counter>) -> Vec<Leak> {
    let is_free = |counter: &Counter| trends.contains_key(counter) && !in_graphs.contains(counter);
    let mut tensors: BTreeMap<SiteId, Vec<&Tensor>> = BTreeMap::new();
    // What a site made before this growth began is no part of it.
    let is_piling = |tensor: &&Tensor| {
        let counter = (Quantity::Tensors, tensor.site);
        is_free(&counter) && tensor.born >= trends[&counter].since
    };
    for tensor in snapshot.tensors.iter().filter(is_piling) {
        tensors.entry(tensor.site).or_default().push(tensor);
    }
    // Where history has grown for longer than the snapshot reaches, or a fix has just cut it, the graph comes first.
    tensors.retain(|_, tensors| most(tensors, |tensor| tensor.grad_fn.is_none()));
    let groups =
        tensors.into_iter().filter_map(|(id, tensors)| Some(site_tensors(snapshot, sites.get(id as usize)?, tensors)));
    let mut leaks: Vec<_> =
        group(groups.collect(), related).iter().map(|groups| leak(snapshot, trends, groups)).collect();

    let taken: BTreeSet<_> = leaks.iter().flat_map(|leak| leak.counters.iter().copied()).collect();
    let bytes_alone = trends.keys().filter(|counter| counter.0 == Quantity::Bytes && is_free(counter));
    leaks.extend(
        bytes_alone.filter(|counter| !taken.contains(counter)).map(|counter| storage_leak(snapshot, counter.1)),
    );
    leaks
}

fn most<T>(items: &[T], test: impl Fn(&T) -> bool) -> bool {
    items.iter().filter(|item| test(item)).count() * 2 > items.len()
}

fn site_tensors<'a>(snapshot: &'a Snapshot, site: &'a Site, tensors: Vec<&'a Tensor>) -> SiteTensors<'a> {
    let storages = tensors.iter().filter_map(|tensor| tensor.storage);
    let bytes = storages.map(|storage| (Quantity::Bytes, snapshot.storages[storage].site));
    let dependants = tensors.iter().flat_map(|tensor| tensor.grad.iter().chain(&tensor.base));
    SiteTensors {
        site,
        counters: bytes.chain([(Quantity::Tensors, site.id)]).collect(),
        shapes: tensors.iter().map(|tensor| tensor.shape.as_slice()).collect(),
        dependants: dependants.map(|&tensor| snapshot.tensors[tensor].site).collect(),
        is_parameters: most(&tensors, |tensor| tensor.is_parameter),
        tensors,
    }
}

/// Whether two sites' tensors are parts of one leak.
fn related(a: &SiteTensors, b: &SiteTensors) -> bool {
    // Optimizer state and a module's buffers have the shapes of its parameters.
    let goes_with = |a: &SiteTensors, b: &SiteTensors| {
        a.dependants.contains(&b.site.id) || (a.is_parameters && b.shapes.iter().all(|shape| a.shapes.contains(shape)))
    };
    let same_builder = a.is_parameters && b.is_parameters && a.site.stack.get(1..) == b.site.stack.get(1..);
    let same_line = !a.site.stack.is_empty() && a.site.stack == b.site.stack && a.site.library == b.site.library;
    same_line || same_builder || !a.counters.is_disjoint(&b.counters) || goes_with(a, b) || goes_with(b, a)
}

fn leak(snapshot: &Snapshot, trends: &Trends, groups: &[SiteTensors]) -> Leak {
    let has_parameters = groups.iter().any(|kept| kept.is_parameters);
    let is_dependant = |kept: &SiteTensors| {
        groups.iter().any(|other| other.site.id != kept.site.id && other.dependants.contains(&kept.site.id))
    };
    let mut blamed: Vec<_> =
        groups.iter().filter(|kept| if has_parameters { kept.is_parameters } else { !is_dependant(kept) }).collect();
    if blamed.is_empty() {
        blamed.extend(groups);
    }
    blamed.sort_by_key(|kept| Reverse(growth_of(trends, &kept.counters).bytes as u64));

    let tensors = &blamed[0].tensors;
    let storage_bytes = |tensor: &Tensor| tensor.storage.map_or(0, |storage| snapshot.storages[storage].bytes);
    let storages: FxHashSet<_> = tensors.iter().map(|tensor| tensor.storage).collect();
    let sharing = (tensors.len() / storages.len()) as u64;
    let mechanism = if has_parameters {
        Mechanism::Parameters
    } else if blamed.iter().all(|kept| are_first_gradients(snapshot, trends, kept)) {
        Mechanism::Gradients
    } else if blamed[0].site.in_optimizer {
        Mechanism::OptimizerState
    } else if most(tensors, |tensor| pins(tensor.element_bytes * sharing, storage_bytes(tensor))) {
        Mechanism::PinningViews
    } else {
        Mechanism::KeptTensors
    };

    let mut kinds: FxHashMap<String, (u64, &Tensor)> = FxHashMap::default();
    for &tensor in blamed.iter().flat_map(|kept| &kept.tensors) {
        kinds.entry(tensor.describe()).or_insert((0, tensor)).0 += 1;
    }
    let mut kinds: Vec<_> = kinds.into_iter().collect();
    kinds.sort_by_key(|(name, (count, tensor))| (Reverse(count * tensor.element_bytes), name.clone()));
    let evidence = kinds.iter().take(3).map(|(name, (_, tensor))| {
        let own = text::bytes(tensor.element_bytes);
        match mechanism {
            Mechanism::PinningViews => {
                format!("{name}: {own} each, keeping a storage of {} alive", text::bytes(storage_bytes(tensor)))
            }
            _ => format!("{name}: {own} each"),
        }
    });
    Leak {
        mechanism,
        culprits: blamed.iter().map(|kept| kept.site.id).collect(),
        counters: groups
            .iter()
            .flat_map(|kept| &kept.counters)
            .filter(|counter| trends.contains_key(counter))
            .copied()
            .collect(),
        evidence: evidence.collect(),
        are_casts: tensors.iter().all(|tensor| is_cast(tensor)),
        kept: spread(tensors).iter().map(|tensor| kept_tensor(snapshot, tensor)).collect(),
        parts: Vec::new(),
    }
}

/// Whether a site's tensors are the gradients of parameters whose own number does not grow.
fn are_first_gradients(snapshot: &Snapshot, trends: &Trends, kept: &SiteTensors) -> bool {
    let is_old = |tensor: &&Tensor| tensor.is_parameter && !trends.contains_key(&(Quantity::Tensors, tensor.site));
    let gradients = snapshot.tensors.iter().filter(is_old).filter_map(|parameter| parameter.grad);
    let gradients: FxHashSet<_> = gradients.map(|gradient| snapshot.tensors[gradient].address).collect();
    kept.tensors.iter().all(|tensor| gradients.contains(&tensor.address))
}

/// Bytes that grow while tensors do not: one tensor gets larger, or storages are kept by other means.
fn storage_leak(snapshot: &Snapshot, site: SiteId) -> Leak {
    let storages: Vec<_> =
        (0..snapshot.storages.len()).filter(|&index| snapshot.storages[index].site == site).collect();
    let largest = storages.iter().copied().max_by_key(|&storage| snapshot.storages[storage].bytes);
    let tensor = snapshot.tensors.iter().filter(|tensor| largest.is_some() && tensor.storage == largest);
    let tensor = tensor.max_by_key(|tensor| tensor.element_bytes);
    let size = text::bytes(largest.map_or(0, |storage| snapshot.storages[storage].bytes));
    let used: FxHashSet<_> = snapshot.tensors.iter().filter_map(|tensor| tensor.storage).collect();
    let alias = |&storage: &usize| {
        let storage = &snapshot.storages[storage];
        Kept { tensor: None, storage: Some(storage.address), born: storage.born }
    };
    let (mechanism, evidence, kept) = match tensor.filter(|_| most(&storages, |storage| used.contains(storage))) {
        Some(tensor) => (
            Mechanism::GrowingTensor,
            format!("{} had reached {size}", tensor.describe()),
            vec![kept_tensor(snapshot, tensor)],
        ),
        None if storages.len() <= FEW_STORAGES => {
            (Mechanism::GrowingTensor, format!("a storage had reached {size}"), largest.iter().map(alias).collect())
        }
        None => (
            Mechanism::KeptTensors,
            format!("storages of up to {size}, kept through an alias of their tensor"),
            spread(&storages).iter().map(alias).collect(),
        ),
    };
    let counters = [(Quantity::Bytes, site)].into();
    Leak { mechanism, culprits: vec![site], counters, evidence: vec![evidence], kept, ..Leak::default() }
}
