//! Has the operators of growing sites traced, since a wrong guess may be giving them another line's objects.

use std::sync::atomic::Ordering::Relaxed;

use leaktop_protocol::event::{Counts, Sample};
use leaktop_protocol::site::SiteId;
use rustc_hash::FxHashMap;

use crate::sites::Sites;

/// Every site sets records in the first steps.
const WARM_UP_STEPS: u64 = 3;
/// A site whose counts set a record keeps being traced for this many steps.
const SUSPECT_STEPS: u64 = 2000;

/// Each site's highest counts, and the step at which it last set a record.
#[derive(Default)]
pub struct Suspects(FxHashMap<SiteId, (Counts, u64)>);

impl Suspects {
    pub fn mark(&mut self, sample: &Sample, sites: &Sites) {
        let flag = |site, is_suspect| sites.flags(site).suspect.store(is_suspect, Relaxed);
        for row in &sample.sites {
            let (highest, at) = self.0.entry(row.site).or_insert((row.counts(), 0));
            if row.tensors > highest.tensors || row.nodes > highest.nodes || row.bytes > highest.bytes {
                highest.tensors = highest.tensors.max(row.tensors);
                highest.nodes = highest.nodes.max(row.nodes);
                highest.bytes = highest.bytes.max(row.bytes);
                *at = sample.step;
                flag(row.site, sample.step > WARM_UP_STEPS);
            }
        }
        if sample.step.is_multiple_of(SUSPECT_STEPS) {
            let calm = self.0.iter().filter(|(_, (_, at))| at + SUSPECT_STEPS < sample.step);
            calm.for_each(|(&site, _)| flag(site, false));
        }
    }
}
