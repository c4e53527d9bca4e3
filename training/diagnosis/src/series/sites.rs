//! Follows the floor of every site's tensors, bytes and nodes.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use leaktop_protocol::event::{Counts, SiteCounts};
use leaktop_protocol::finding::Growth;
use leaktop_protocol::site::{ADOPTED, SiteId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::credits::Credits;
use super::floor::{Floor, Trend};
use crate::policy::pace::OBJECT_WEIGHT;

/// What a counter counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Quantity {
    Nodes,
    Tensors,
    Bytes,
}

impl Quantity {
    const ALL: [Self; 3] = [Self::Nodes, Self::Tensors, Self::Bytes];

    pub(super) fn of(self, counts: Counts) -> i64 {
        let value = match self {
            Self::Nodes => counts.nodes,
            Self::Tensors => counts.tensors,
            Self::Bytes => counts.bytes,
        };
        value as i64
    }

    fn add(self, rate: f64, growth: &mut Growth) {
        match self {
            Self::Nodes => growth.nodes += rate,
            Self::Tensors => growth.tensors += rate,
            Self::Bytes => growth.bytes += rate,
        }
    }
}

/// One quantity at one site.
pub type Counter = (Quantity, SiteId);

/// The counters that are growing now.
pub type Trends = BTreeMap<Counter, Trend>;

/// The sum of the trends of `counters`.
pub fn growth_of<'a>(trends: &Trends, counters: impl IntoIterator<Item = &'a Counter>) -> Growth {
    let mut growth = Growth::default();
    for counter in counters {
        counter.0.add(trends.get(counter).map_or(0.0, |trend| trend.rate), &mut growth);
    }
    growth
}

/// About the memory that some tensors and nodes take, with the heap behind them.
pub fn weight(growth: Growth) -> f64 {
    growth.bytes + (growth.tensors + growth.nodes) * OBJECT_WEIGHT
}

/// Growth that is going on, in any series.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pace {
    pub per_step: Growth,
    /// The step at which it began.
    pub since: u64,
    /// The steps between two rises.
    pub period: u64,
    /// Whether it has lasted long enough to be called a leak.
    pub is_lasting: bool,
}

impl Pace {
    pub fn of_bytes(bytes: f64, trend: Trend) -> Self {
        let per_step = Growth { bytes, ..Growth::default() };
        Self { per_step, since: trend.since, period: trend.period, is_lasting: trend.lasting }
    }

    /// The pace of a leak's counters. For a graph only nodes decide, since its tensors may go on growing without it.
    pub fn of_counters(counters: &BTreeSet<Counter>, is_graph: bool, trends: &Trends) -> Option<Self> {
        let decisive = counters.iter().filter(|counter| !is_graph || counter.0 == Quantity::Nodes);
        let own = decisive.filter_map(|counter| trends.get(counter));
        Some(Self {
            since: own.clone().map(|trend| trend.since).min()?,
            period: own.clone().map(|trend| trend.period).min()?,
            is_lasting: own.clone().any(|trend| trend.lasting),
            per_step: growth_of(trends, counters),
        })
    }
}

/// The floors of all sites. A site that does not change costs nothing.
#[derive(Debug, Default)]
pub struct SiteFloors {
    counts: FxHashMap<SiteId, Counts>,
    floors: FxHashMap<Counter, Floor>,
    /// The counters that have changed since they were last found not to be growing.
    changed_lately: BTreeSet<Counter>,
    floor_bytes: usize,
    pub credits: Credits,
    /// The sites that have lost tensors in a gap, and not gained any since. Their floors end in the past.
    pub thinned: FxHashSet<SiteId>,
}

impl SiteFloors {
    pub fn observe(&mut self, step: u64, changed: &[SiteCounts]) {
        for row in changed.iter().filter(|row| row.site != ADOPTED) {
            let before = self.counts.insert(row.site, row.counts()).unwrap_or_default();
            for quantity in
                Quantity::ALL.into_iter().filter(|quantity| quantity.of(before) != quantity.of(row.counts()))
            {
                let (floor, now) = (self.floors.entry((quantity, row.site)).or_default(), quantity.of(row.counts()));
                let rose_at = floor.last_rise().unwrap_or(0);
                let (earlier, credit) = self.credits.changed((quantity, row.site), quantity.of(before), now, rose_at);
                self.floor_bytes -= floor.heap_bytes();
                for (step, value) in earlier.into_iter().chain([(step, now + credit)]) {
                    floor.observe(step, value);
                }
                self.floor_bytes += floor.heap_bytes();
                if floor.may_trend() {
                    self.changed_lately.insert((quantity, row.site));
                }
            }
        }
    }

    pub fn trends(&mut self, now: u64, span: u64) -> Trends {
        let mut trends = Trends::new();
        self.changed_lately.retain(|counter| {
            let Some(floor) = self.floors.get(counter) else { return false };
            let trend = floor.trend(now, span);
            trends.extend(trend.map(|trend| (*counter, trend)));
            trend.is_some() || floor.is_settling(now)
        });
        trends
    }

    /// Forgets the past of `sites`, so that what a fix gave back is not taken for a sawtooth.
    pub fn restart(&mut self, sites: &[SiteId]) {
        for counter in sites.iter().flat_map(|&site| Quantity::ALL.map(|quantity| (quantity, site))) {
            self.floor_bytes -= self.floors.remove(&counter).map_or(0, |floor| floor.heap_bytes());
            self.credits.forget(&counter);
        }
    }

    /// Those of some sites whose tensors are about to change in this way.
    pub fn changed(&self, rows: &[SiteCounts], change: Ordering) -> Vec<SiteId> {
        let before = |row: &SiteCounts| self.counts.get(&row.site).map_or(0, |before| before.tensors);
        rows.iter().filter(|row| row.tensors.cmp(&before(row)) == change).map(|row| row.site).collect()
    }

    pub fn sum(&self, sites: &[SiteId]) -> Counts {
        let mut sum = Counts::default();
        sites.iter().filter_map(|site| self.counts.get(site)).for_each(|&counts| sum += counts);
        sum
    }

    /// The sites that have ever had anything alive at a step's end.
    pub fn sites(&self) -> impl Iterator<Item = SiteId> {
        self.counts.keys().copied()
    }

    pub fn heap_bytes(&self) -> usize {
        self.floor_bytes
            + self.floors.capacity() * size_of::<(Counter, Floor)>()
            + self.counts.capacity() * size_of::<(SiteId, Counts)>()
    }
}

/// The floors of one set of counts.
#[derive(Debug, Default)]
pub struct CountFloors([Floor; 3]);

impl CountFloors {
    pub fn observe(&mut self, step: u64, counts: Counts) {
        for (floor, quantity) in self.0.iter_mut().zip(Quantity::ALL) {
            floor.observe(step, quantity.of(counts));
        }
    }

    /// The step at which the oldest of their trends began.
    pub fn growing_since(&self, now: u64, span: u64) -> Option<u64> {
        self.0.iter().filter_map(|floor| floor.trend(now, span)).map(|trend| trend.since).min()
    }

    pub fn growth(&self, now: u64, span: u64) -> Growth {
        let mut growth = Growth::default();
        for (floor, quantity) in self.0.iter().zip(Quantity::ALL) {
            quantity.add(floor.trend(now, span).map_or(0.0, |trend| trend.rate), &mut growth);
        }
        growth
    }
}
