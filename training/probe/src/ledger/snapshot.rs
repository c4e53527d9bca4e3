//! Copies the newest part of the ledger and the graph into plain data for the diagnosis.

use std::rc::Rc;

use leaktop_diagnosis::snapshot::{Node, Snapshot, Storage, Tensor};
use rustc_hash::{FxHashMap, FxHashSet};

use super::live_set::{Birth, Entry};
use super::objects::Ledger;
use crate::gate::Held;
use crate::shim::{self, Backing, Device, Id, Scratch};

/// Objects of each kind in one snapshot. This bounds the time of every walk over it.
const MOST_OBJECTS: usize = 60_000;

fn indices<const KIND: u8>(entries: &[(&Entry<KIND>, Birth)]) -> FxHashMap<Id, usize> {
    entries.iter().enumerate().map(|(index, (entry, _))| (entry.weak.id(), index)).collect()
}

fn describe_memory((device, backing): (Device, Backing)) -> Rc<str> {
    let kind = match backing {
        Backing::Plain => "",
        Backing::Pinned => ", pinned",
        Backing::Shared => ", shared",
    };
    (shim::device_name(device) + kind).into()
}

#[derive(Default)]
struct Names(FxHashSet<Rc<str>>);

impl Names {
    fn get(&mut self, name: &str) -> Rc<str> {
        let name = name.rsplit("::").next().unwrap_or(name);
        if !self.0.contains(name) {
            self.0.insert(name.into());
        }
        self.0.get(name).cloned().unwrap_or_default()
    }
}

impl Ledger {
    /// Objects that have died unnoticed appear with no facts and no edges.
    pub fn snapshot(&self, held: &Held) -> Snapshot {
        let step = self.step;
        let nodes = self.nodes.newest(MOST_OBJECTS, step);
        let tensors = self.tensors.newest(MOST_OBJECTS, step);
        let storages = self.storages.newest(MOST_OBJECTS, step);
        let (node_at, tensor_at, storage_at) = (indices(&nodes), indices(&tensors), indices(&storages));
        let (mut names, mut scratch, mut next) = (Names::default(), Scratch::default(), Vec::new());
        let mut devices: FxHashMap<_, Rc<str>> = FxHashMap::default();

        let nodes = nodes.iter().map(|(entry, birth)| {
            let facts = entry.weak.facts(held, &mut scratch).unwrap_or_default();
            entry.weak.next_nodes(&mut next);
            Node {
                name: names.get(&scratch.text),
                site: birth.site,
                born: step - birth.age(step),
                next: next.drain(..).filter_map(|next| node_at.get(&next.id()).copied()).collect(),
                saved: scratch.words.iter().filter_map(|word| tensor_at.get(word).copied()).collect(),
                is_accumulator: facts.is_accumulator,
                leaf: tensor_at.get(&facts.leaf).copied(),
            }
        });
        let nodes = nodes.collect();
        let tensors = tensors.iter().map(|(entry, birth)| {
            let facts = entry.weak.facts(held, &mut scratch).unwrap_or_default();
            Tensor {
                address: entry.weak.id(),
                site: birth.site,
                born: step - birth.age(step),
                shape: facts.shape[..facts.dimensions as usize].to_vec(),
                dtype: names.get(&scratch.text),
                device: Rc::clone(
                    devices.entry((facts.device, facts.backing)).or_insert_with_key(|&key| describe_memory(key)),
                ),
                element_bytes: facts.element_bytes,
                owners: facts.owners,
                storage: storage_at.get(&facts.storage).copied(),
                grad_fn: node_at.get(&facts.grad_fn).copied(),
                grad: tensor_at.get(&facts.grad).copied(),
                base: tensor_at.get(&facts.base).copied(),
                is_parameter: facts.is_parameter,
                lacks_gradient: facts.is_parameter
                    && facts.was_in_graph
                    && self.training.last_gradient(entry.weak.id()).is_none(),
            }
        });
        let storages = storages.iter().map(|(entry, birth)| Storage {
            address: entry.weak.id(),
            site: birth.site,
            born: step - birth.age(step),
            bytes: entry.amount.size(),
        });
        Snapshot { step, nodes, tensors: tensors.collect(), storages: storages.collect() }
    }
}
