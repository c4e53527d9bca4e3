//! Counts the bytes in use on a device whose allocator does not, by looking which of the newer storages have died.

use rustc_hash::FxHashSet;

use crate::shim::{Id, WeakStorage};

/// Temporaries die young, so this many of the newest are looked at first.
const YOUNG: usize = 16;
/// Each new storage pays for this many looks, so that a great number of them cannot make every operator slow.
const LOOKS_PER_STORAGE: usize = 64;
/// A storage that has outlived two steps is taken to last, unless it has 1/N of all the bytes.
const LARGE: u64 = 64;

struct Block {
    storage: WeakStorage,
    bytes: u64,
    steps: u8,
}

#[derive(Default)]
pub struct Storages {
    blocks: Vec<Block>,
    ids: FxHashSet<Id>,
    /// Those of the blocks, with any that have died unnoticed, and of the storages that are taken to last.
    pub bytes: u64,
    looks: usize,
}

impl Storages {
    /// Gives the bytes that this adds.
    pub fn add(&mut self, storage: &WeakStorage, bytes: u64) -> u64 {
        let added = if self.ids.insert(storage.id()) {
            self.blocks.push(Block { storage: storage.clone(), bytes, steps: 0 });
            self.looks = self.looks.saturating_add(LOOKS_PER_STORAGE);
            bytes
        } else {
            // An operator's part may have made it, and the operator enlarged it.
            let known = self.blocks.iter_mut().rev().take(YOUNG).find(|block| block.storage.id() == storage.id());
            known.map_or(0, |block| {
                let more = bytes.saturating_sub(block.bytes);
                block.bytes += more;
                more
            })
        };
        self.bytes += added;
        added
    }

    /// Takes out the dead until the bytes are down to `enough`. Gives whether they are now exact, or that low.
    pub fn prune(&mut self, enough: u64, is_forced: bool, dropped: &mut Vec<WeakStorage>) -> bool {
        let older = self.blocks.len().saturating_sub(YOUNG);
        self.remove(older, dropped, |block| !block.storage.is_alive());
        if self.bytes <= enough || older == 0 {
            return true;
        }
        let Some(looks) = self.looks.checked_sub(self.blocks.len()).or(is_forced.then_some(0)) else { return false };
        self.looks = looks;
        self.remove(0, dropped, |block| !block.storage.is_alive());
        true
    }

    /// Starts over from the ledger's exact count.
    pub fn end_step(&mut self, bytes: u64, dropped: &mut Vec<WeakStorage>) {
        self.remove(0, dropped, |block| {
            block.steps = block.steps.saturating_add(1);
            !block.storage.is_alive() || (block.steps > 2 && block.bytes * LARGE < bytes)
        });
        (self.bytes, self.looks) = (bytes, self.blocks.len() * LOOKS_PER_STORAGE);
    }

    fn remove(&mut self, from: usize, dropped: &mut Vec<WeakStorage>, mut goes: impl FnMut(&mut Block) -> bool) {
        for block in self.blocks.extract_if(from.., |block| goes(block)) {
            self.ids.remove(&block.storage.id());
            self.bytes = self.bytes.saturating_sub(block.bytes);
            dropped.push(block.storage);
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.blocks.capacity() * size_of::<Block>() + self.ids.capacity() * size_of::<Id>()
    }
}
