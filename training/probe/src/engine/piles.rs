//! Measures how fast memory piles up over the passes of a loop, and how many more would fit.

use std::time::Instant;

use leaktop_diagnosis::Climb;

use crate::devices::Devices;
use crate::observer::loops::Round;
use crate::observer::meter::{Meter, Standing};

/// Looks at a pile take one part in this many of the time, unless fewer passes than this are left.
const TIME_PARTS: u32 = 20;
const FEW_PASSES: f64 = 16.0;

/// The start of a pass.
struct Mark {
    round: Round,
    at: Instant,
    standings: Vec<Standing>,
}

#[derive(Default)]
pub struct Piles {
    last: Option<Mark>,
    /// As of that mark.
    pub climb: Option<Climb>,
    next_look: Option<Instant>,
}

impl Piles {
    /// Takes in a pass. Gives the climb of the memory that would be full first.
    pub fn measure(&mut self, round: Round, meter: &Meter, devices: &mut Devices) -> Option<Climb> {
        let standings = meter.all();
        let rooms: Vec<_> = standings.iter().map(|standing| devices.room(standing.device)).collect();
        standings.iter().zip(&rooms).for_each(|(standing, &room)| meter.set_room(standing.device, room));
        let mark = Mark { round, at: Instant::now(), standings: standings.clone() };
        let last = self.last.replace(mark).filter(|last| last.round.id == round.id && last.round.passes < round.passes);
        self.climb = last.and_then(|last| {
            let passes = (round.passes - last.round.passes) as f64;
            let climbs = standings.iter().zip(rooms).zip(&last.standings).filter_map(|((standing, room), before)| {
                let rate = standing.now.checked_sub(before.now).filter(|&gain| gain > 0)? as f64 / passes;
                // A pass also needs room for what it frees again.
                let room = room.map(|room| room.saturating_sub(standing.step_peak - standing.now));
                let (memory, seconds) = (devices.name(standing.device), last.at.elapsed().as_secs_f64() / passes);
                Some(Climb { memory, per_pass: true, rises: round.passes, rate, period: 1.0, room, seconds })
            });
            climbs.min_by(|a, b| a.rises_left().total_cmp(&b.rises_left()).then(b.rate.total_cmp(&a.rate)))
        });
        self.climb.clone()
    }

    /// The climb of this loop, if it has been measured.
    pub fn climb_of(&self, round: Round) -> Option<Climb> {
        let climb = self.climb.clone().filter(|_| self.last.as_ref().is_some_and(|last| last.round.id == round.id));
        climb.map(|climb| Climb { rises: round.passes, ..climb })
    }

    pub fn can_afford_look(&self) -> bool {
        self.next_look.is_none_or(|at| Instant::now() >= at)
            || self.climb.as_ref().is_some_and(|climb| climb.rises_left() <= FEW_PASSES.max(climb.rises as f64 / 4.0))
    }

    pub fn looked_since(&mut self, began: Instant) {
        self.next_look = Some(Instant::now() + began.elapsed() * TIME_PARTS);
    }
}
