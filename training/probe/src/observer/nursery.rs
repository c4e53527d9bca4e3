//! Where operators leave what they saw until the next sweep. Most of it is dead by then, and never reaches the ledger.

use std::sync::Arc;

use leaktop_protocol::site::SiteId;
use parking_lot::Mutex;

use crate::runtime::ModuleId;
use crate::shim::{Id, Leaf, Shape, StorageSize, WeakNode, WeakStorage, WeakTensor};

/// What a census tells of a storage's making, beyond its site.
#[derive(Clone, Copy)]
pub struct Making {
    pub shape: Shape,
    pub module: ModuleId,
    /// In the forward of a custom Function, which is how compiled and fused code builds its graph.
    pub in_function: bool,
}

/// What operators saw, in order.
#[derive(Default)]
pub struct Batch {
    pub tensors: Vec<(WeakTensor, SiteId)>,
    /// Tensors that the program never got. They are not counted, but graphs keep other tensors through them.
    pub inner_tensors: Vec<(WeakTensor, SiteId)>,
    /// How many of those belong to operators that have ended. One of the others may yet turn out to be a result.
    pub finished_inner_tensors: usize,
    pub storages: Vec<(WeakStorage, SiteId, StorageSize, Making)>,
    /// The storages that were changed in place.
    pub written: Vec<Id>,
    pub nodes: Vec<(WeakNode, SiteId)>,
    /// The nodes that backward ran, each with the site that ran it.
    pub ran: Vec<(WeakNode, SiteId)>,
    /// The leaves that backward reached.
    pub reached: Vec<Leaf>,
    /// The storages of those leaves, each with that of its gradient.
    pub gradients: Vec<(Id, Id)>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.tensors.len()
            + self.inner_tensors.len()
            + self.storages.len()
            + self.nodes.len()
            + self.ran.len()
            + self.reached.len()
    }

    pub fn heap_bytes(&self) -> usize {
        fn bytes<T>(items: &Vec<T>) -> usize {
            items.capacity() * size_of::<T>()
        }
        let Self { tensors, inner_tensors, storages, written, nodes, ran, reached, gradients, .. } = self;
        bytes(tensors)
            + bytes(inner_tensors)
            + bytes(storages)
            + bytes(written)
            + bytes(nodes)
            + bytes(ran)
            + bytes(reached)
            + bytes(gradients)
    }

    fn append(&mut self, other: &mut Self) {
        self.tensors.append(&mut other.tensors);
        self.inner_tensors.extend(other.inner_tensors.drain(..std::mem::take(&mut other.finished_inner_tensors)));
        self.storages.append(&mut other.storages);
        self.nodes.append(&mut other.nodes);
        self.ran.append(&mut other.ran);
        self.reached.append(&mut other.reached);
        self.gradients.append(&mut other.gradients);
        self.written.append(&mut other.written);
    }

    /// Drops the references, and keeps the room.
    pub fn clear(&mut self) {
        self.tensors.clear();
        self.inner_tensors.clear();
        self.storages.clear();
        self.nodes.clear();
        self.ran.clear();
        self.reached.clear();
        self.gradients.clear();
        self.written.clear();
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

    pub fn heap_bytes(&self) -> usize {
        self.0.lock().iter().map(|batch| batch.lock().heap_bytes()).sum()
    }

    /// Shows every thread's sightings. `look` must drop no reference.
    pub fn peek(&self, mut look: impl FnMut(&Batch)) {
        self.0.lock().iter().for_each(|batch| look(&batch.lock()));
    }

    /// Takes every sighting that is left, also those of operators that are running.
    pub fn take_all(&self) -> Vec<Batch> {
        self.0.lock().iter().map(|batch| std::mem::take(&mut *batch.lock())).collect()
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
