//! Follows how much a case holds, step by step, to tell how its growth has ended.
//!
//! Growth that stops is no proof of health, since the loop that fed it may only have ended, as training does before an
//! evaluation. So the loop in which it rose is remembered, and only that loop's steps count.

use crate::policy::pace::{KEPT_PACE, PATIENCE_DIVISOR};
use crate::policy::trend::{CONFIRM_RISES, QUIET_PERIODS, QUIET_STEPS};
use crate::series::{Pace, weight};

/// The loop that a step belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Loop {
    /// Identifies the lines at which the step ended.
    pub stack: u64,
    /// Whether backward ran in it.
    pub trains: bool,
}

/// One step, as a course needs to know it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    pub step: u64,
    pub running: Loop,
    /// The latest step in which backward ran.
    pub last_trained: Option<u64>,
}

/// How growth has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Its loop has stopped running, which proves nothing.
    Interrupted,
    /// Its loop has stopped running, and another of the same kind has gone on for far longer than it grew.
    Outlasted,
    /// It was freed, and the program has gone on to another kind of work.
    FreedAfterLoop,
    /// It was freed, and the same kind of work has gone on.
    Freed,
    /// It has stayed level while its loop went on.
    LevelledOff,
}

#[derive(Clone, Debug, Default)]
pub struct Course {
    /// The level before the growth began, the latest, and the highest.
    start: f64,
    level: f64,
    highest: f64,
    /// The latest step in which it is known to have grown, and its level then.
    pub rose_at: u64,
    risen_to: f64,
    /// The steps that came before that rise.
    last_wait: u64,
    /// The loop with the most rises, and its lead over the others. This is Boyer and Moore's majority vote.
    own: (Loop, u64),
    /// Since the latest rise: the steps of that loop, and the lowest level in a step of its kind.
    quiet_steps: u64,
    lowest: f64,
    /// The steps of its kind since then, in any loop.
    alike_steps: u64,
    /// The steps since then that were not traced.
    skipped: u64,
    /// The rises in steps that trained, and the runs of rises in steps that did not.
    trained_rises: u64,
    pub evaluations: u64,
    latest: Moment,
}

impl Course {
    /// Starts at `level`, with growth that has gone on at `pace`. `trained_steps` of those steps have run backward.
    pub fn new(level: f64, pace: Pace, trained_steps: u64, now: Moment) -> Self {
        let gain = weight(pace.per_step) * (now.step.saturating_sub(pace.since) + pace.period) as f64;
        Self {
            start: level - gain.min(level.abs()),
            level,
            highest: level,
            rose_at: now.step,
            risen_to: level,
            last_wait: 0,
            own: (now.running, 1),
            quiet_steps: 0,
            lowest: level,
            alike_steps: 0,
            skipped: 0,
            trained_rises: trained_steps,
            evaluations: 1,
            latest: now,
        }
    }

    /// Takes in a level, if it is a new reading. `pace` is the latest known, and `has_trend` says that it is current.
    pub fn observe(&mut self, level: f64, pace: Pace, has_trend: bool, now: Moment) {
        let Some(steps) = now.step.checked_sub(self.latest.step).filter(|&steps| steps > 0) else { return };
        (self.level, self.highest, self.latest) = (level, self.highest.max(level), now);
        let (rate, pause) = (weight(pace.per_step), now.step - self.rose_at - self.skipped);
        // Readings are uneven, so growth that has lost its trend is judged by its gain over a longer time.
        let is_judged = has_trend || pause >= self.patience(pace);
        if is_judged && level - self.risen_to > rate * KEPT_PACE * pause as f64 {
            self.rise(now);
        } else if now.running.trains == self.own.0.trains {
            self.lowest = self.lowest.min(level);
            self.alike_steps += steps;
            self.quiet_steps += if now.running == self.own.0 { steps } else { 0 };
        }
    }

    fn rise(&mut self, now: Moment) {
        self.own = match self.own {
            (own, lead) if own == now.running => (own, lead + 1),
            (_, 0) => (now.running, 1),
            (own, lead) => (own, lead - 1),
        };
        self.trained_rises += u64::from(now.running.trains);
        self.evaluations += u64::from(!now.running.trains && now.last_trained >= Some(self.rose_at));
        self.last_wait = now.step - self.rose_at - self.skipped;
        (self.rose_at, self.risen_to, self.lowest) = (now.step, self.level, self.level);
        (self.quiet_steps, self.alike_steps, self.skipped) = (0, 0, 0);
    }

    fn patience(&self, pace: Pace) -> u64 {
        let age = self.rose_at.saturating_sub(pace.since);
        // A buffer that doubles its size waits twice as long each time, so two of the last waits are not enough.
        let by_waits = (pace.period * QUIET_PERIODS).max(self.last_wait * (QUIET_PERIODS + 1));
        QUIET_STEPS.max(by_waits).max(age / PATIENCE_DIVISOR)
    }

    /// How the growth has ended, given that it has no trend. `None` while it may only be pausing.
    pub fn ending(&self, pace: Pace) -> Option<Ending> {
        if self.is_freed(self.lowest) {
            Some(Ending::Freed)
        } else if self.is_freed(self.level) {
            Some(Ending::FreedAfterLoop)
        } else if self.quiet_steps >= self.patience(pace) {
            Some(Ending::LevelledOff)
        } else if self.alike_steps
            >= self.patience(pace).max(self.rose_at.saturating_sub(pace.since) * PATIENCE_DIVISOR)
        {
            Some(Ending::Outlasted)
        } else {
            (self.latest.step - self.rose_at - self.skipped >= self.patience(pace)).then_some(Ending::Interrupted)
        }
    }

    /// Whether at this level about half of the gain or more is gone. Two evaluations that overlap leave exactly half.
    pub fn is_freed(&self, level: f64) -> bool {
        (level - self.start) * 5.0 < self.gain() * 3.0
    }

    /// Takes in the course of another case, whose level is from now on part of this one's.
    pub fn absorb(&mut self, other: &Self) {
        self.start += other.start;
        self.level += other.level;
        self.highest += other.highest;
        self.risen_to += other.risen_to;
        self.lowest += other.lowest;
    }

    /// Takes note that rapid growth has gained this much so far. Within a step, the level does not include it yet.
    pub fn began(&mut self, gain: f64, is_within_step: bool) {
        self.start = self.start.min(if is_within_step { self.level } else { (self.level - gain).max(0.0) });
        self.highest = self.highest.max(self.start + gain);
    }

    /// Takes note that its holder has been seen to grow on, although something else has brought the level down.
    pub fn rebase(&mut self) {
        let fall = self.risen_to - self.level;
        if fall > 0.0 {
            (self.start, self.highest) = (self.start - fall, self.highest - fall);
            self.rise(self.latest);
        }
    }

    /// Leaves out the steps up to `step`, of which nothing is known.
    pub fn skip_to(&mut self, step: u64) {
        self.skipped += step.saturating_sub(self.latest.step);
        self.latest.step = self.latest.step.max(step);
    }

    /// The level at its latest rise.
    pub fn risen_to(&self) -> f64 {
        self.risen_to
    }

    /// The most that it has gained.
    pub fn gain(&self) -> f64 {
        self.highest - self.start
    }

    /// Whether it has grown only while nothing was trained. An evaluation's last rise falls into a step that trains.
    pub fn is_untrained(&self) -> bool {
        self.trained_rises < CONFIRM_RISES
    }
}
