//! Says what the storages of a count are for, and to which module they belong.

use leaktop_diagnosis::census::{Census, Row};
use leaktop_protocol::peak::Role;
use rustc_hash::{FxHashMap, FxHashSet};

use super::count::{Count, Descent};
use crate::gate::Held;
use crate::ledger::Ledger;
use crate::runtime::{Model, ModuleId, RoleAddresses};
use crate::shim::{self, Id, Scratch, Shape, WeakStorage};

/// Parameters are among the first tensors to be made, so only so many are asked whether they are one.
const MOST_TENSORS: usize = 30_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// Temporaries have died by now.
    StepEnded,
    WithinStep,
}

pub struct Labeller<'a> {
    model: Option<&'a dyn Model>,
    owners: FxHashMap<Id, (Role, ModuleId)>,
    /// The storages of leaves that require grad.
    trained: Vec<Id>,
    /// The storages that nodes have saved, each with the age of such a node.
    saved: FxHashSet<(Id, u64)>,
    /// The roles of the census's storages from earlier steps, whose graphs may have died since.
    old_roles: FxHashMap<Id, Role>,
    /// `None` if the optimizers cannot be asked.
    state_to_come: Option<u64>,
}

impl<'a> Labeller<'a> {
    /// Asks the program's modules and optimizers, if it has any. The gate must be open, since that runs Python.
    pub fn new(model: Option<&'a dyn Model>) -> Self {
        let role_addresses = model.and_then(Model::role_addresses);
        let state_to_come = role_addresses.as_ref().map(|role_addresses| role_addresses.state_to_come);
        let RoleAddresses { storages, .. } = role_addresses.unwrap_or_default();
        let owners = storages.into_iter().map(|(storage, role, module)| (storage, (role, module))).collect();
        Self {
            model,
            owners,
            trained: Vec::new(),
            saved: FxHashSet::default(),
            old_roles: FxHashMap::default(),
            state_to_come,
        }
    }

    /// A leaf that requires grad is a parameter, and its `.grad` a gradient.
    /// Nodes that still live also tell of what they have saved but not made, such as a batch.
    pub fn ask_tensors(&mut self, ledger: &Ledger, held: &Held) {
        let mut scratch = Scratch::default();
        let all = ledger
            .tensors()
            .take(MOST_TENSORS)
            .filter_map(|tensor| Some((tensor.id(), tensor.facts(held, &mut scratch)?)));
        let all: FxHashMap<_, _> = all.collect();
        for facts in all.values().filter(|facts| facts.is_parameter) {
            self.trained.push(facts.storage);
            self.add_leaf(facts.storage, all.get(&facts.grad).map(|gradient| gradient.storage));
        }
        for (node, (_, age)) in ledger.live_nodes().take(MOST_TENSORS) {
            node.facts(held, &mut scratch);
            self.saved.extend(scratch.words.iter().filter_map(|word| Some((all.get(word)?.storage, age))));
        }
    }

    fn add_leaf(&mut self, storage: Id, gradient: Option<Id>) {
        let (_, module) = *self.owners.entry(storage).or_insert((Role::Parameters, 0));
        if let Some(gradient) = gradient {
            self.owners.entry(gradient).or_insert((Role::Gradients, module));
        }
    }

    /// What a live storage is for, if the labels know that better than its birth shows.
    pub fn role_of(&self, storage: Id) -> Option<Role> {
        self.owners.get(&storage).map(|owner| owner.0).or_else(|| self.old_roles.get(&storage).copied())
    }

    pub fn module_name(&self, module: ModuleId) -> Option<(String, String)> {
        self.model?.name(module)
    }

    pub fn label(&mut self, count: &Count, occasion: Occasion) -> Census {
        count.gradients.iter().for_each(|(&gradient, &leaf)| self.add_leaf(leaf, Some(gradient)));
        self.trained.sort_unstable();
        let by_descent = |descent: Descent| if descent.in_graph { Role::Activations } else { Role::Other };
        let mut groups: FxHashMap<(Descent, Role, ModuleId, Option<Shape>, _, _), u64> = FxHashMap::default();
        let mut trained_bytes = 0;
        for block in &count.blocks {
            // What is older than its node, such as a buffer, would be there without the graph.
            let id = block.storage.as_ref().map(WeakStorage::id);
            let is_saved = id.is_some_and(|id| self.saved.contains(&(id, block.age)));
            let role = if is_saved { Role::Activations } else { by_descent(block.descent) };
            let by_making = (role, block.making.map_or(0, |making| making.module));
            let as_gradient = |leaf| (Role::Gradients, self.owners.get(&leaf).map_or(0, |&(_, module)| module));
            let by_owner = id.and_then(|id| self.owners.get(&id).copied()).or(block.leaf.map(as_gradient));
            let (role, module) = by_owner.unwrap_or(by_making);
            self.old_roles.extend(id.filter(|_| block.descent.is_old).map(|id| (id, role)));
            // In the middle of its first step, only an optimizer itself can tell its state from its temporaries.
            let seems_to_last = occasion == Occasion::StepEnded || self.state_to_come.is_none();
            let lasts =
                block.descent.is_old || (seems_to_last && block.storage.as_ref().is_some_and(WeakStorage::is_alive));
            let shape = block.making.map(|making| making.shape);
            *groups.entry((block.descent, role, module, shape, block.bytes, lasts)).or_default() += 1;
            trained_bytes += id.and_then(|id| self.trained.binary_search(&id).ok()).map_or(0, |_| block.bytes);
        }
        let crumbs = count
            .crumbs
            .iter()
            .map(|(&descent, &bytes)| ((descent, by_descent(descent), 0, None, bytes, descent.is_old), 0));
        let rows = groups.into_iter().chain(crumbs).map(|((descent, role, module, shape, bytes, lasts), count)| Row {
            site: descent.site,
            role,
            module: self.module_name(module),
            shape: shape.and_then(shim::describe),
            count,
            bytes: bytes * count.max(1),
            is_old: descent.is_old,
            lasts,
        });
        Census {
            device: shim::device_name(count.device),
            bytes: count.bytes,
            step: count.moment.step,
            site: count.moment.site,
            rows: rows.collect(),
            trained_bytes,
            state_to_come: self.state_to_come.unwrap_or(0),
            ..Census::default()
        }
    }
}
