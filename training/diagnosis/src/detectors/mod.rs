//! One detector for each kind of object in a snapshot. To add one, write its file and list it in [`all`].

mod cycles;
mod detector;
mod graphs;
mod holdings;
mod tensors;

use std::collections::BTreeSet;

use leaktop_protocol::site::Site;

use self::detector::Scene;
pub use self::detector::{Answer, Detector, Pace};
pub use self::tensors::pins;
use crate::growth::Measurements;
use crate::leak::Leak;
use crate::snapshot::Snapshot;

/// A detector's index in [`all`].
pub type DetectorId = usize;

/// In the order in which they get to explain growth.
pub fn all() -> Vec<Box<dyn Detector>> {
    vec![Box::new(graphs::Graphs), Box::new(tensors::Tensors)]
}

/// The leaks that a snapshot shows. Every growing counter ends up in at most one.
pub fn explain(
    detectors: &[Box<dyn Detector>],
    snapshot: &Snapshot,
    measured: &Measurements,
    sites: &[Site],
) -> Vec<(DetectorId, Leak)> {
    let (mut found, mut explained) = (Vec::new(), BTreeSet::new());
    for detector in detectors {
        let leaks = detector.explain(&Scene { snapshot, measured, sites, explained: &explained });
        explained.extend(leaks.iter().flat_map(|leak| &leak.counters));
        found.push(leaks);
    }
    // A later detector knew what the earlier ones explain, so a counter that it takes all the same is its own.
    let mut taken = BTreeSet::new();
    for leak in found.iter_mut().rev().flatten() {
        leak.counters.retain(|counter| taken.insert(*counter));
    }
    let numbered = found.into_iter().enumerate().flat_map(|(id, leaks)| leaks.into_iter().map(move |leak| (id, leak)));
    numbered.filter(|(_, leak)| !leak.counters.is_empty()).collect()
}
