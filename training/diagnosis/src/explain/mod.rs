//! Says *why* something grows. There is one explainer for each kind of series.

mod blame;
mod cycles;
mod device;
mod graphs;
mod heap;
mod holdings;
mod inventory;
mod leak;
pub mod rapid;
mod tensors;

use std::collections::BTreeSet;

use leaktop_protocol::site::Site;

pub use self::blame::Blame;
pub use self::device::DeviceSeries;
pub use self::heap::HeapExplainer;
pub use self::leak::{Leak, Mechanism, spread};
pub use self::tensors::pins;
use crate::series::Trends;
use crate::snapshot::Snapshot;

/// The leaks that a snapshot shows. Every growing counter ends up in at most one.
pub fn leaks(snapshot: &Snapshot, trends: &Trends, sites: &[Site]) -> Vec<Leak> {
    let mut leaks = graphs::leaks(snapshot, trends);
    let in_graphs = leaks.iter().flat_map(|leak| &leak.counters).copied().collect();
    leaks.extend(tensors::leaks(snapshot, trends, sites, &in_graphs));
    // The leaks of tensors were found knowing what the graphs explain, so a counter that they take is their own.
    let mut taken = BTreeSet::new();
    leaks.iter_mut().rev().for_each(|leak| leak.counters.retain(|counter| taken.insert(*counter)));
    leaks.retain(|leak| !leak.counters.is_empty());
    leaks
}
