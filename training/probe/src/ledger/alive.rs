//! What the ledger has alive at this very moment, although it was last swept at a step's end.

use leaktop_protocol::site::SiteId;

use super::objects::Ledger;
use crate::observer::nursery::Making;
use crate::shim::{Id, StorageSize, WeakNode, WeakStorage};

/// Where an object was made, and how many steps ago.
pub type Origin = (SiteId, u64);

impl Ledger {
    pub fn live_storages(&self) -> impl Iterator<Item = (&WeakStorage, StorageSize, Origin, Option<Making>)> {
        self.storages.entries().filter_map(|entry| {
            let (size, birth) = (entry.weak.glance()?, self.storages.birth(entry.weak.id())?);
            Some((&entry.weak, size, (birth.site, birth.age(self.step)), self.makings.get(&entry.weak.id()).copied()))
        })
    }

    pub fn has_storage(&self, id: Id) -> bool {
        self.storages.birth(id).is_some()
    }

    pub fn live_nodes(&self) -> impl Iterator<Item = (&WeakNode, Origin)> {
        let alive = self.nodes.entries().filter(|entry| entry.weak.is_alive());
        alive.filter_map(|entry| {
            self.nodes.birth(entry.weak.id()).map(|birth| (&entry.weak, (birth.site, birth.age(self.step))))
        })
    }
}
