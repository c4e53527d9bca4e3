//! Follows the floor of every site's tensors, bytes and nodes.

use std::collections::{BTreeMap, BTreeSet};

use leaktop_protocol::event::{Counts, SiteCounts};
use leaktop_protocol::finding::Growth;
use leaktop_protocol::site::{ADOPTED, SiteId};
use rustc_hash::FxHashMap;

use super::floor::{Floor, Trend};

/// What a series counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Measure {
    Nodes,
    Tensors,
    Bytes,
}

impl Measure {
    const ALL: [Self; 3] = [Self::Nodes, Self::Tensors, Self::Bytes];

    fn of(self, counts: Counts) -> i64 {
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

/// One measure at one site.
pub type Series = (Measure, SiteId);

/// The series that are growing now.
pub type Trends = BTreeMap<Series, Trend>;

/// The sum of the trends of `series`.
pub fn growth_of<'a>(trends: &Trends, series: impl IntoIterator<Item = &'a Series>) -> Growth {
    let mut growth = Growth::default();
    for series in series {
        series.0.add(trends.get(series).map_or(0.0, |trend| trend.rate), &mut growth);
    }
    growth
}

/// The floors of all sites. A site that does not change costs nothing.
#[derive(Debug, Default)]
pub struct SiteFloors {
    counts: FxHashMap<SiteId, Counts>,
    floors: FxHashMap<Series, Floor>,
    /// Series that have changed since they were last found not to be growing.
    restless: BTreeSet<Series>,
    floor_bytes: usize,
}

impl SiteFloors {
    pub fn observe(&mut self, step: u64, changed: &[SiteCounts]) {
        for row in changed.iter().filter(|row| row.site != ADOPTED) {
            let before = self.counts.insert(row.site, row.counts()).unwrap_or_default();
            for measure in Measure::ALL.into_iter().filter(|measure| measure.of(before) != measure.of(row.counts())) {
                let floor = self.floors.entry((measure, row.site)).or_default();
                self.floor_bytes -= floor.heap_bytes();
                floor.observe(step, measure.of(row.counts()));
                self.floor_bytes += floor.heap_bytes();
                if floor.may_trend() {
                    self.restless.insert((measure, row.site));
                }
            }
        }
    }

    pub fn trends(&mut self, now: u64, span: u64) -> Trends {
        let mut trends = Trends::new();
        self.restless.retain(|series| {
            let Some(floor) = self.floors.get(series) else { return false };
            let trend = floor.trend(now, span);
            trends.extend(trend.map(|trend| (*series, trend)));
            trend.is_some() || floor.is_settling(now)
        });
        trends
    }

    /// Forgets the past of `sites`, so that what a fix gave back is not taken for a sawtooth.
    pub fn restart(&mut self, sites: &[SiteId]) {
        for series in sites.iter().flat_map(|&site| Measure::ALL.map(|measure| (measure, site))) {
            self.floor_bytes -= self.floors.remove(&series).map_or(0, |floor| floor.heap_bytes());
        }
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
            + self.floors.capacity() * size_of::<(Series, Floor)>()
            + self.counts.capacity() * size_of::<(SiteId, Counts)>()
    }
}

/// The floors of one set of counts.
#[derive(Debug, Default)]
pub struct CountFloors([Floor; 3]);

impl CountFloors {
    pub fn observe(&mut self, step: u64, counts: Counts) {
        for (floor, measure) in self.0.iter_mut().zip(Measure::ALL) {
            floor.observe(step, measure.of(counts));
        }
    }

    pub fn growth(&self, now: u64, span: u64) -> Growth {
        let mut growth = Growth::default();
        for (floor, measure) in self.0.iter().zip(Measure::ALL) {
            measure.add(floor.trend(now, span).map_or(0.0, |trend| trend.rate), &mut growth);
        }
        growth
    }
}
