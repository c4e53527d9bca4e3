//! A step that takes long enough to be watched from the inside.

use leaktop_protocol::peak::Progress;

use crate::chart::Chart;
use crate::history::{Extent, Series};
use crate::plot::Window;
use crate::run::Run;
use crate::unit::Unit;

const TICKS_PER_SECOND: f64 = 100.0;
const MOST_READINGS: usize = 256;
/// A step is out of the ordinary once it has taken this many times as long as the others.
const UNUSUAL: f64 = 3.0;

/// The readings of a step that has not ended.
#[derive(Debug, Default)]
pub struct LongStep {
    /// The last of them.
    pub latest: Progress,
    /// The time of the first.
    pub first_seconds: f64,
    /// The bytes in use, by time.
    pub(crate) bytes: Series,
}

fn ticks(seconds: f64) -> u64 {
    (seconds * TICKS_PER_SECOND) as u64
}

impl LongStep {
    /// Adds a reading to those before it, unless they are of another step or device.
    pub(crate) fn after(earlier: Option<Self>, progress: Progress) -> Self {
        let earlier = earlier.filter(|it| (it.latest.step, &it.latest.device) == (progress.step, &progress.device));
        let mut step = earlier.unwrap_or_else(|| Self { first_seconds: progress.seconds, ..Self::default() });
        step.bytes.push(ticks(progress.seconds), progress.bytes as f64, MOST_READINGS);
        Self { latest: progress, ..step }
    }

    /// The bytes in use from the first reading to the latest.
    pub fn chart(&self, width: usize) -> Chart {
        let from = ticks(self.first_seconds);
        let window = Window { from, to: ticks(self.latest.seconds).max(from) };
        let columns: Vec<_> = window.columns(width).map(|ticks| self.bytes.extent(ticks.from, ticks.to)).collect();
        let scale = columns.iter().flatten().copied().reduce(Extent::join);
        Chart::plain(columns, scale, Unit::Bytes)
    }
}

impl Run {
    /// The step that is going on, if it is the first, takes far longer than the others, or piles memory up.
    pub fn unusual_step(&self) -> Option<&LongStep> {
        self.long_step.as_ref().filter(|LongStep { latest, .. }| {
            latest.passes.is_some() || self.ms_per_step().is_none_or(|ms| latest.seconds * 1e3 > UNUSUAL * ms)
        })
    }
}
