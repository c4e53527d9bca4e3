//! The storages that the running operator has made so far. What they are for shows only when it ends.

use leaktop_protocol::peak::Role;

use super::nursery::Batch;
use crate::counters;
use crate::counters::journal::{Activity, Cue};
use crate::shim::Shape;

/// An operator's result is among its latest storages, however many a recurrent layer has made before.
const MOST_SEARCHED: usize = 8;

#[derive(Default)]
pub struct Made {
    /// Each with the place of its first sighting in the thread's batch.
    storages: Vec<(usize, usize)>,
    /// Whether it builds a graph, which may then keep them for backward.
    pub is_in_graph: bool,
}

impl Made {
    /// Takes in a sighting of a storage that is about to join `batch`. Gives whether the storage is new.
    ///
    /// A composite operator's part may work on a flattened tensor, and the user knows the shape of the `result`.
    pub fn see(&mut self, storage: usize, may_be_older: bool, result: Option<Shape>, batch: &mut Batch) -> bool {
        let Some(&(_, index)) = self.storages.iter().rev().take(MOST_SEARCHED).find(|made| made.0 == storage) else {
            self.storages.extend((!may_be_older).then_some((storage, batch.storages.len())));
            return !may_be_older;
        };
        // Another thread may have emptied the batch meanwhile.
        let first = batch.storages.get_mut(index).filter(|first| first.0.address() == storage);
        first.zip(result.filter(Shape::is_known)).into_iter().for_each(|(first, shape)| first.3.shape = shape);
        false
    }

    /// The operator has ended.
    pub fn end(&mut self, activity: Activity, cue: Cue) {
        let mut book = counters::book();
        if std::mem::take(&mut self.is_in_graph) {
            self.storages.iter().for_each(|&(storage, _)| book.set_role(storage, Role::Activations));
        }
        self.storages.clear();
        book.note_moment(activity, cue);
    }
}
