//! Measures how fast memory piles up over the passes of a loop, and how many more would fit.

use std::time::Instant;

use leaktop_diagnosis::RapidGrowth;

use crate::devices::Devices;
use crate::observer::loops::Round;
use crate::observer::meter::{Meter, Usage};
use crate::shim;

/// With room for fewer passes than this, every one that is measured is also counted.
const FEW_PASSES: f64 = 16.0;

/// The start of a pass.
struct Mark {
    round: Round,
    at: Instant,
    usages: Vec<Usage>,
    /// What each device's allocator had reserved at the loop's first mark.
    first_reserved: Vec<u64>,
}

#[derive(Default)]
pub struct PassGrowth {
    last: Option<Mark>,
    /// As of that mark.
    pub growth: Option<RapidGrowth>,
    /// The pass at which the counts were last brought up to date.
    pub counted: Option<Round>,
}

impl PassGrowth {
    /// Takes in a pass. Gives the growth of the memory that would be full first.
    pub fn measure(&mut self, round: Round, meter: &Meter, devices: &mut Devices) -> Option<RapidGrowth> {
        let usages = meter.all();
        let last = self.last.take().filter(|last| last.round.id == round.id && last.round.passes < round.passes);
        let facts = Vec::from_iter(usages.iter().map(|at| shim::allocator(at.device).unwrap_or_default()));
        let mut first_reserved = last.as_ref().map(|last| last.first_reserved.clone()).unwrap_or_default();
        first_reserved.extend(facts.iter().skip(first_reserved.len()).map(|facts| facts.reserved));
        let rooms = usages.iter().zip(facts).zip(&first_reserved).map(|((usage, facts), &first)| {
            // A loop that has needed new segments cannot use the pieces that the old ones have left.
            let unusable = if facts.reserved > first { facts.splits } else { 0 };
            devices.room(usage.device).map(|room| room.saturating_sub(unusable))
        });
        let rooms: Vec<_> = rooms.collect();
        usages.iter().zip(&rooms).for_each(|(usage, &room)| meter.set_room(usage.device, room));
        self.last = Some(Mark { round, at: Instant::now(), usages: usages.clone(), first_reserved });
        self.growth = last.and_then(|last| {
            let passes = (round.passes - last.round.passes) as f64;
            let all = usages.iter().zip(rooms).zip(&last.usages).filter_map(|((usage, room), before)| {
                let rate = usage.now.checked_sub(before.now).filter(|&gain| gain > 0)? as f64 / passes;
                // A pass also needs room for what it frees again.
                let room = room.map(|room| room.saturating_sub(usage.step_peak - usage.now));
                let (memory, seconds) = (devices.name(usage.device), last.at.elapsed().as_secs_f64() / passes);
                Some(RapidGrowth { memory, per_pass: true, rises: round.passes, rate, period: 1.0, room, seconds })
            });
            all.min_by(|a, b| a.rises_left().total_cmp(&b.rises_left()).then(b.rate.total_cmp(&a.rate)))
        });
        self.growth.clone()
    }

    /// The growth of this loop, if it has been measured.
    pub fn growth_of(&self, round: Round) -> Option<RapidGrowth> {
        let growth = self.growth.clone().filter(|_| self.last.as_ref().is_some_and(|last| last.round.id == round.id));
        growth.map(|growth| RapidGrowth { rises: round.passes, ..growth })
    }

    /// Whether the counts are worth bringing up to date: once the loop is longer by a quarter, or near its end.
    pub fn is_count_due(&self, round: Round) -> bool {
        self.counted.is_none_or(|last| last.id != round.id || 4 * round.passes >= 5 * last.passes)
            || self
                .growth
                .as_ref()
                .is_some_and(|growth| growth.rises_left() <= FEW_PASSES.max(growth.rises as f64 / 4.0))
    }
}
