//! The life of one finding about other processes: suspected, confirmed, and perhaps withdrawn.

use leaktop_protocol::finding::{Finding, Growth, Kind, Status, Withdrawal};

use super::policy::{CONFIRM_STEPS, KEPT_PACE, LONG_SECONDS, PACE_WINDOW, RUN_PER_SPAN};
use super::series::Rise;

/// The ids of one case are this far apart, which leaves room for the other cases.
const ID_STRIDE: u32 = 8;

/// When a review takes place.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub step: u64,
    pub seconds_per_step: f64,
}

impl Moment {
    pub fn seconds_since(self, step: u64) -> f64 {
        self.step.saturating_sub(step) as f64 * self.seconds_per_step
    }

    /// Whether a rise has gone on for longer than a passing task of another process would.
    pub fn has_outlasted_tasks(self, rise: Rise) -> bool {
        rise.is_lasting
            && ((self.step - rise.since) * RUN_PER_SPAN >= self.step || self.seconds_since(rise.since) >= LONG_SECONDS)
    }
}

/// Growth that is worth showing.
#[derive(Clone, Copy, Debug)]
pub struct Suspicion {
    pub rise: Rise,
    pub is_proven: bool,
}

/// How confirmed growth has ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    GivenBack,
    LevelledOff,
}

#[derive(Clone, Copy, Debug)]
struct Confirmation {
    step: u64,
    /// The step and the level up to which growth is known to have gone on.
    known: (u64, i64),
    lowest_since: i64,
}

#[derive(Debug)]
pub struct Case {
    id: u32,
    /// The latest rise, for as long as the case is open.
    pub rise: Option<Rise>,
    confirmation: Option<Confirmation>,
    /// As it was last worded.
    pub finding: Option<Finding>,
}

impl Case {
    pub fn new(id: u32) -> Self {
        Self { id, rise: None, confirmation: None, finding: None }
    }

    /// Takes in the `level` of what grows. Gives how a confirmed case has ended, if it has.
    pub fn review(&mut self, step: u64, level: i64, suspicion: Option<Suspicion>) -> Option<Outcome> {
        if let Some(Suspicion { rise, is_proven }) = suspicion {
            let confirmed = self.confirmation.map(|confirmation| confirmation.step).or(is_proven.then_some(step));
            self.confirmation =
                confirmed.map(|at| Confirmation { step: at, known: (step, level), lowest_since: level });
            self.rise = Some(rise);
            return None;
        }
        let Some((confirmation, rise)) = self.confirmation.as_mut().zip(self.rise) else {
            (self.rise, self.finding) = (None, None);
            return None;
        };
        // Readings are uneven, so a leak that looks irregular for a while is judged by its gain over a longer one.
        let (known_step, known_level) = confirmation.known;
        confirmation.lowest_since = confirmation.lowest_since.min(level);
        if step - known_step < CONFIRM_STEPS.max(rise.period).max((known_step - rise.since) / PACE_WINDOW) {
            None
        } else if (known_level - confirmation.lowest_since) as f64 > rise.gain / 2.0 {
            Some(Outcome::GivenBack)
        } else if ((level - known_level) as f64) < rise.rate * KEPT_PACE * (step - known_step) as f64 {
            Some(Outcome::LevelledOff)
        } else {
            (confirmation.known, confirmation.lowest_since) = ((step, level), level);
            None
        }
    }

    /// Closes a confirmed case.
    pub fn withdraw(&mut self, step: u64, reason: &str) -> Option<Withdrawal> {
        let closed = std::mem::replace(self, Self::new(self.id + ID_STRIDE));
        Some(Withdrawal { finding: closed.finding?, step, reason: reason.to_owned() })
    }

    pub fn is_confirmed(&self) -> bool {
        self.confirmation.is_some()
    }

    /// Completes `words`, which say where and why, to the case's finding.
    pub fn publish(&mut self, bytes_per_step: f64, words: Finding) {
        self.finding = self.rise.map(|rise| Finding {
            id: self.id,
            kind: Kind::HostGrowth,
            status: if self.is_confirmed() { Status::Growing } else { Status::Suspected },
            growth_per_step: Growth { bytes: bytes_per_step, ..Growth::default() },
            since_step: rise.since,
            confirmed_step: self.confirmation.map(|confirmation| confirmation.step),
            ..words
        });
    }
}
