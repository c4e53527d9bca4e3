//! The storages that are alive on one device at one moment.

use leaktop_protocol::site::SiteId;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::counters;
use crate::ledger::Ledger;
use crate::observer::meter::Moment;
use crate::observer::nursery::{Making, Nursery};
use crate::shim::{Device, Id, WeakStorage};

/// Beyond this many storages, those of less than an average share are only summed up.
const MOST_BLOCKS: usize = 20_000;

/// What can be told of a storage from its making.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Descent {
    pub site: SiteId,
    /// It was made in an earlier step.
    pub is_old: bool,
    /// A node that was made with it is still alive.
    pub in_graph: bool,
}

pub struct Block {
    /// It keeps the id from being used again before the labels are put on. A dead one may have been released.
    pub storage: Option<WeakStorage>,
    /// For a gradient that has been released, the storage of its leaf.
    pub leaf: Option<Id>,
    pub bytes: u64,
    pub descent: Descent,
    /// In steps.
    pub age: u64,
    pub making: Option<Making>,
}

pub struct Count {
    pub device: Device,
    pub moment: Moment,
    pub blocks: Vec<Block>,
    pub crumbs: FxHashMap<Descent, u64>,
    /// Of both, and of the storages that were made untraced.
    pub bytes: u64,
    pub untraced: u64,
    /// The storages of gradients, each with that of its leaf. They are added as backward shows them.
    pub gradients: FxHashMap<Id, Id>,
}

impl Count {
    /// `in_use` is about the sum that it will come to.
    pub fn take(device: Device, moment: Moment, in_use: u64, ledger: &Ledger, nursery: &Nursery) -> Self {
        let mut nodes: FxHashSet<_> = ledger.live_nodes().map(|(_, origin)| origin).collect();
        nursery.peek(|batch| nodes.extend(batch.nodes.iter().filter(|seen| seen.0.is_alive()).map(|seen| (seen.1, 0))));

        let ((blocks, crumbs), gradients) = (Default::default(), ledger.gradients.clone());
        let untraced = counters::book().untraced_bytes(device);
        let mut count = Self { device, moment, blocks, crumbs, bytes: untraced, untraced, gradients };
        let mut add = |storage: &WeakStorage, bytes: u64, (site, age), making: Option<Making>| {
            if bytes == 0 {
                return;
            }
            let in_function = age == 0 && making.is_some_and(|making| making.in_function);
            let descent = Descent { site, is_old: age > 0, in_graph: in_function || nodes.contains(&(site, age)) };
            count.bytes += bytes;
            if count.blocks.len() < MOST_BLOCKS || bytes * MOST_BLOCKS as u64 >= in_use {
                count.blocks.push(Block { storage: Some(storage.clone()), leaf: None, bytes, descent, age, making });
            } else {
                *count.crumbs.entry(descent).or_default() += bytes;
            }
        };
        for (storage, size, origin, making) in ledger.live_storages() {
            if size.device.or_host() == device {
                add(storage, size.bytes, origin, making);
            }
        }
        let mut seen = FxHashSet::default();
        nursery.peek(|batch| {
            for (storage, site, _, making) in &batch.storages {
                if let Some(size) = storage.glance().filter(|size| size.device.or_host() == device)
                    && !ledger.has_storage(storage.id())
                    && seen.insert(storage.id())
                    && (untraced == 0 || !counters::book().is_untraced(storage.address()))
                {
                    add(storage, size.bytes, (*site, 0), Some(*making));
                }
            }
        });
        count.replace_raw_shapes(nursery);
        count
    }

    /// Gives a storage that was first seen as raw bytes the shape of the tensor that has got it since.
    fn replace_raw_shapes(&mut self, nursery: &Nursery) {
        let makings =
            self.blocks.iter_mut().filter_map(|block| Some((block.storage.as_ref()?.id(), block.making.as_mut()?)));
        let mut raw: FxHashMap<_, _> = makings.filter(|(_, making)| making.shape.is_raw()).collect();
        if !raw.is_empty() {
            nursery.peek(|batch| {
                for (storage, _, _, later) in
                    batch.storages.iter().filter(|seen| seen.3.shape.is_known() && !seen.3.shape.is_raw())
                {
                    raw.remove(&storage.id()).into_iter().for_each(|making| making.shape = later.shape);
                }
            });
        }
    }

    /// Lets go of the storages that have died since.
    pub fn release_dead(&mut self) {
        for block in &mut self.blocks {
            if let Some(storage) = block.storage.take_if(|storage| !storage.is_alive()) {
                block.leaf = self.gradients.remove(&storage.id());
            }
        }
    }
}
