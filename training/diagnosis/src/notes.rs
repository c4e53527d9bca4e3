//! Remarks that a snapshot gives rise to, none of which is a leak.

use std::collections::BTreeMap;

use leaktop_protocol::event::Language;
use leaktop_protocol::finding::{Note, NoteKind};
use leaktop_protocol::site::{ADOPTED, Site, SiteId};
use leaktop_protocol::text::{bytes, counted};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::explain::pins;
use crate::policy::objects::FEWEST_PYTHON_PINS;
use crate::policy::pace::MEASURABLE_BYTES;
use crate::policy::trend::QUIET_STEPS;
use crate::series::Measurements;
use crate::snapshot::{Node, Snapshot, Storage};
use crate::subject::Subject;

/// The notes of the latest snapshot.
#[derive(Debug, Default)]
pub struct Notes {
    pub all: Vec<Note>,
    taken_at: u64,
}

impl Notes {
    /// Whether they are worth a snapshot: once after warm-up, and then whenever the steps have doubled.
    pub fn are_due(&self, step: u64) -> bool {
        step >= QUIET_STEPS.max(2 * self.taken_at)
    }

    pub fn take(
        &mut self,
        snapshot: &Snapshot,
        sites: &[Site],
        measured: &Measurements,
        language: Language,
        subject: &dyn Subject,
    ) {
        self.taken_at = measured.step;
        let leaking: FxHashSet<_> = measured.trends.keys().map(|counter| counter.1).collect();
        let is_leaking = |site| leaking.contains(&site);
        let is_finished = |site| !is_leaking(site) && subject.backward_lag(site).is_none_or(|lag| lag == 0);
        let no_gradient = measured.has_trained.then(|| no_gradient(snapshot, sites, is_leaking, subject)).flatten();
        let held_over = held_over(snapshot, sites, measured.training.holds_graphs_over(), is_finished);
        let notes = [no_gradient, pinned_storage(snapshot, sites, language), held_over];
        self.all = notes.into_iter().flatten().collect();
    }
}

/// `at train.py:20` for the site with the greatest weight, or nothing if that predates the monitor.
fn at_heaviest(sites: &[Site], weights: impl Iterator<Item = (SiteId, u64)>) -> String {
    let mut sums: BTreeMap<SiteId, u64> = BTreeMap::new();
    weights.for_each(|(site, weight)| *sums.entry(site).or_default() += weight);
    let heaviest = sums.into_iter().max_by_key(|&(_, sum)| sum).filter(|&(site, _)| site != ADOPTED);
    heaviest
        .and_then(|(site, _)| sites.get(site as usize))
        .map_or(String::new(), |site| format!(" at {}", site.place()))
}

/// Graphs that live into the next forward pass. Of this step's, that is known only by what became of earlier ones.
/// `is_finished` leaves out sites that leak, or that a later backward needs.
fn held_over(
    snapshot: &Snapshot,
    sites: &[Site],
    is_usual: bool,
    is_finished: impl Fn(SiteId) -> bool,
) -> Option<Note> {
    let is_held = |node: &Node| is_finished(node.site) && (is_usual || node.born < snapshot.step);
    let heads: Vec<_> = snapshot.heads().into_iter().filter(|&head| is_held(&snapshot.nodes[head])).collect();
    let nodes: FxHashSet<_> = snapshot.reach(&heads).into_iter().collect();
    if nodes.is_empty() || !nodes.iter().all(|&node| is_finished(snapshot.nodes[node].site)) {
        return None;
    }
    let node_sites: FxHashSet<_> = nodes.iter().map(|&node| snapshot.nodes[node].site).collect();
    let in_use: FxHashSet<_> = snapshot.tensors.iter().filter_map(|tensor| tensor.storage).collect();
    let saved_inputs =
        nodes.iter().flat_map(|&node| &snapshot.nodes[node].saved).map(|&index| &snapshot.tensors[index]);
    let saved_inputs = saved_inputs.filter_map(|tensor| tensor.storage);
    let saved_outputs = (0..snapshot.storages.len())
        .filter(|storage| !in_use.contains(storage) && node_sites.contains(&snapshot.storages[*storage].site));
    let saved: FxHashSet<_> = saved_inputs.chain(saved_outputs).collect();
    let is_its_own = |storage: &&Storage| !snapshot.is_old(storage.born) || node_sites.contains(&storage.site);
    let saved = saved.iter().map(|&storage| &snapshot.storages[storage]).filter(is_its_own);
    let saved = saved.map(|storage| storage.bytes).sum();
    let cost = match saved {
        0 => "and no saved tensors".to_owned(),
        saved => format!("and {} of saved tensors", bytes(saved)),
    };
    let at = at_heaviest(sites, heads.iter().map(|&head| (snapshot.nodes[head].site, 1)));
    let nodes = counted(nodes.len() as u64, "node");
    let text = format!(
        "A tensor made{at} keeps its finished autograd graph alive into the next step, at a cost of {nodes} {cost}. \
         This does not grow, so it is not a leak."
    );
    Some(Note { kind: NoteKind::HeldOver, text, is_minor: (saved as f64) < MEASURABLE_BYTES })
}

/// Parameters that are used but not trained.
fn no_gradient(
    snapshot: &Snapshot,
    sites: &[Site],
    is_leaking: impl Fn(SiteId) -> bool,
    subject: &dyn Subject,
) -> Option<Note> {
    let untrained = snapshot.tensors.iter().filter(|tensor| tensor.lacks_gradient && snapshot.is_old(tensor.born));
    // torch.compile traces with fake parameters, which have no memory.
    let is_fake = |storage: usize| snapshot.storages[storage].bytes == 0;
    let mut untrained: Vec<_> =
        untrained.filter(|tensor| !is_leaking(tensor.site) && !tensor.storage.is_some_and(is_fake)).collect();
    // Only a parameter that an optimizer has is meant to learn. Others belong to templates, teachers and copies.
    if let Some(objects) = subject.objects().filter(|_| !untrained.is_empty()) {
        let optimizers = objects.optimizers()?;
        untrained.retain(|tensor| optimizers.parameters.contains_key(&tensor.address));
    }
    let largest = untrained.iter().max_by_key(|tensor| tensor.element_bytes)?;
    let text = format!(
        "{} took part in the forward pass but never received a gradient; the largest is {}, made{}. \
         If they should learn, look for a detach between them and the loss.",
        counted(untrained.len() as u64, "parameter"),
        largest.describe(),
        Some(at_heaviest(sites, [(largest.site, 1)].into_iter()))
            .filter(|at| !at.is_empty())
            .unwrap_or_else(|| " before the monitor started".to_owned()),
    );
    Some(Note { kind: NoteKind::NoGradient, text, is_minor: false })
}

/// Storages that only small, long-lived tensors still use.
fn pinned_storage(snapshot: &Snapshot, sites: &[Site], language: Language) -> Option<Note> {
    let mut views: FxHashMap<usize, u32> = FxHashMap::default();
    snapshot.tensors.iter().filter_map(|tensor| tensor.base).for_each(|base| *views.entry(base).or_default() += 1);
    // A base's Python object is one of its owners.
    let (slack, fewest) = if language == Language::Python { (1, FEWEST_PYTHON_PINS) } else { (0, 1) };
    let mut users: FxHashMap<usize, (u64, SiteId, bool)> = FxHashMap::default();
    for (index, tensor) in snapshot.tensors.iter().enumerate() {
        let held_only_by_views = views.get(&index).is_some_and(|&views| tensor.owners <= views + slack);
        if let Some(storage) = tensor.storage.filter(|_| !held_only_by_views) {
            let user = users.entry(storage).or_insert((0, tensor.site, false));
            *user = (user.0 + tensor.element_bytes, user.1, user.2 || snapshot.is_old(tensor.born));
        }
    }
    let size = |storage: &usize| snapshot.storages[*storage].bytes;
    users.retain(|storage, &mut (visible, _, is_old)| is_old && pins(visible, size(storage)));
    (users.len() >= fewest).then(|| Note {
        kind: NoteKind::PinnedStorage,
        text: format!(
            "Small tensors made{} have {} of elements but keep {} of storage alive. Keep a {} of each instead.",
            at_heaviest(sites, users.iter().map(|(storage, user)| (user.1, size(storage)))),
            bytes(users.values().map(|user| user.0).sum()),
            bytes(users.keys().map(size).sum()),
            if language == Language::Python { ".clone()" } else { ".copy()" },
        ),
        is_minor: false,
    })
}
