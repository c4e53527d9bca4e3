//! Where operators leave what they saw until the step ends. Most of it is dead by then, and never reaches the ledger.

use std::sync::Arc;

use leaktop_protocol::site::SiteId;
use parking_lot::Mutex;

use crate::shim::{Id, WeakNode, WeakStorage, WeakTensor};

/// What operators saw, in order.
#[derive(Default)]
pub struct Batch {
    pub tensors: Vec<(WeakTensor, SiteId)>,
    /// Tensors that the program never got. They are not counted, but graphs keep other tensors through them.
    pub inner_tensors: Vec<(WeakTensor, SiteId)>,
    pub storages: Vec<(WeakStorage, SiteId)>,
    pub nodes: Vec<(WeakNode, SiteId)>,
    /// The nodes that backward ran, each with the site that ran it.
    pub ran: Vec<(WeakNode, SiteId)>,
    /// The leaves that backward reached.
    pub trained: Vec<Id>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.tensors.len()
            + self.inner_tensors.len()
            + self.storages.len()
            + self.nodes.len()
            + self.ran.len()
            + self.trained.len()
    }

    fn append(&mut self, other: &mut Self) {
        self.tensors.append(&mut other.tensors);
        self.inner_tensors.append(&mut other.inner_tensors);
        self.storages.append(&mut other.storages);
        self.nodes.append(&mut other.nodes);
        self.ran.append(&mut other.ran);
        self.trained.append(&mut other.trained);
    }

    /// Drops the references, and keeps the room.
    pub fn clear(&mut self) {
        self.tensors.clear();
        self.inner_tensors.clear();
        self.storages.clear();
        self.nodes.clear();
        self.ran.clear();
        self.trained.clear();
    }
}

/// One batch per thread, so that threads do not contend.
#[derive(Default)]
pub struct Nursery(Mutex<Vec<Arc<Mutex<Batch>>>>);

impl Nursery {
    pub fn new_batch(&self) -> Arc<Mutex<Batch>> {
        let batch = Arc::default();
        self.0.lock().push(Arc::clone(&batch));
        batch
    }

    /// Moves every thread's sightings into `all`, and forgets the threads that have ended.
    pub fn collect(&self, all: &mut Batch) {
        self.0.lock().retain(|batch| {
            let has_ended = Arc::strong_count(batch) == 1;
            all.append(&mut batch.lock());
            !has_ended
        });
    }
}
