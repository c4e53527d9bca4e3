//! Measures how fast memory piles up over the passes of a loop, and how many more would fit.

use std::time::Instant;

use leaktop_diagnosis::RapidGrowth;

use crate::devices::Devices;
use crate::observer::loops::Round;
use crate::observer::meter::{Meter, Standing};
use crate::shim;

/// Looks at a pile take one part in this many of the time, unless fewer passes than this are left.
const TIME_PARTS: u32 = 20;
const FEW_PASSES: f64 = 16.0;

/// The start of a pass.
struct Mark {
    round: Round,
    at: Instant,
    standings: Vec<Standing>,
    /// What each device's allocator had reserved at the loop's first mark.
    first_reserved: Vec<u64>,
}

#[derive(Default)]
pub struct Piles {
    last: Option<Mark>,
    /// As of that mark.
    pub climb: Option<RapidGrowth>,
    next_look: Option<Instant>,
}

impl Piles {
    /// Takes in a pass. Gives the climb of the memory that would be full first.
    pub fn measure(&mut self, round: Round, meter: &Meter, devices: &mut Devices) -> Option<RapidGrowth> {
        let standings = meter.all();
        let last = self.last.take().filter(|last| last.round.id == round.id && last.round.passes < round.passes);
        let facts = Vec::from_iter(standings.iter().map(|at| shim::allocator(at.device).unwrap_or_default()));
        let mut first_reserved = last.as_ref().map(|last| last.first_reserved.clone()).unwrap_or_default();
        first_reserved.extend(facts.iter().skip(first_reserved.len()).map(|facts| facts.reserved));
        let rooms = standings.iter().zip(facts).zip(&first_reserved).map(|((standing, facts), &first)| {
            // A loop that has needed new segments cannot use the pieces that the old ones have left.
            let unusable = if facts.reserved > first { facts.splits } else { 0 };
            devices.room(standing.device).map(|room| room.saturating_sub(unusable))
        });
        let rooms: Vec<_> = rooms.collect();
        standings.iter().zip(&rooms).for_each(|(standing, &room)| meter.set_room(standing.device, room));
        self.last = Some(Mark { round, at: Instant::now(), standings: standings.clone(), first_reserved });
        self.climb = last.and_then(|last| {
            let passes = (round.passes - last.round.passes) as f64;
            let climbs = standings.iter().zip(rooms).zip(&last.standings).filter_map(|((standing, room), before)| {
                let rate = standing.now.checked_sub(before.now).filter(|&gain| gain > 0)? as f64 / passes;
                // A pass also needs room for what it frees again.
                let room = room.map(|room| room.saturating_sub(standing.step_peak - standing.now));
                let (memory, seconds) = (devices.name(standing.device), last.at.elapsed().as_secs_f64() / passes);
                Some(RapidGrowth { memory, per_pass: true, rises: round.passes, rate, period: 1.0, room, seconds })
            });
            climbs.min_by(|a, b| a.rises_left().total_cmp(&b.rises_left()).then(b.rate.total_cmp(&a.rate)))
        });
        self.climb.clone()
    }

    /// The climb of this loop, if it has been measured.
    pub fn climb_of(&self, round: Round) -> Option<RapidGrowth> {
        let climb = self.climb.clone().filter(|_| self.last.as_ref().is_some_and(|last| last.round.id == round.id));
        climb.map(|climb| RapidGrowth { rises: round.passes, ..climb })
    }

    pub fn can_afford_look(&self) -> bool {
        self.next_look.is_none_or(|at| Instant::now() >= at)
            || self.climb.as_ref().is_some_and(|climb| climb.rises_left() <= FEW_PASSES.max(climb.rises as f64 / 4.0))
    }

    pub fn looked_since(&mut self, began: Instant) {
        self.next_look = Some(Instant::now() + began.elapsed() * TIME_PARTS);
    }
}
