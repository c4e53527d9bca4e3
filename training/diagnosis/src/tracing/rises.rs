//! Says when the totals are above all that was usual, and for how long another rise should be waited for.

use leaktop_protocol::event::Counts;

use crate::policy::pace::OLD_AGE;
use crate::policy::tracing::FIRST_LONGEST_WAIT;
use crate::policy::trend::{QUIET_PERIODS, QUIET_STEPS};

/// The most that one total has been since it was last level.
#[derive(Clone, Copy, Debug, Default)]
struct Ceiling {
    height: u64,
    latest: u64,
    changed_at: u64,
}

impl Ceiling {
    /// Gives whether the value is above it.
    fn observe(&mut self, step: u64, value: u64) -> bool {
        if std::mem::replace(&mut self.latest, value) != value {
            self.changed_at = step;
        }
        let has_risen = value > self.height;
        // An early peak must not hide a leak that begins below it.
        if has_risen || step >= self.changed_at + QUIET_STEPS {
            self.height = value;
        }
        has_risen
    }
}

/// Rises that follow each other closely enough to be traced in one stretch.
#[derive(Clone, Copy, Debug, Default)]
struct Stretch {
    /// The ceilings before it, and what had been made untraced when the last one ended.
    before: [u64; 3],
    untraced_before: [u64; 3],
    /// How long to go on if its first rise turns out to have been made untraced.
    patient_until: u64,
    has_lost_rise: bool,
}

#[derive(Debug, Default)]
pub struct Rises {
    ceilings: [Ceiling; 3],
    rose_at: u64,
    stretch: Option<Stretch>,
    untraced: [u64; 3],
    /// How many stretches have begun with a lasting rise that was made untraced.
    lost_rises: u32,
}

fn figures(Counts { tensors, bytes, nodes }: Counts) -> [u64; 3] {
    [tensors, bytes, nodes]
}

fn exceeds(figures: [u64; 3], others: [u64; 3]) -> bool {
    figures.into_iter().zip(others).any(|(figure, other)| figure > other)
}

impl Rises {
    pub fn observe(&mut self, step: u64, counted: Counts, untraced: Counts) {
        let (counted, untraced) = (figures(counted), figures(untraced));
        let before = self.ceilings.map(|ceiling| ceiling.height);
        let rises = self.ceilings.iter_mut().zip(counted).map(|(ceiling, value)| ceiling.observe(step, value));
        if rises.fold(false, |any, has_risen| any | has_risen) {
            // What rises once an epoch does so again after about as long. One that keeps coming is waited for longer.
            let wait = (step - self.rose_at).min(FIRST_LONGEST_WAIT << self.lost_rises.min(u32::BITS));
            let stretch =
                self.stretch.get_or_insert(Stretch { before, untraced_before: self.untraced, ..Stretch::default() });
            stretch.patient_until = stretch.patient_until.max(step + QUIET_STEPS + QUIET_PERIODS * wait);
            self.rose_at = step;
        }
        let Some(stretch) = self.stretch.as_mut().filter(|_| step >= self.rose_at + OLD_AGE) else { return };
        // A rise that was traced needs no patience: whatever had it traced will do so the next time.
        stretch.has_lost_rise = exceeds(untraced, stretch.untraced_before);
        let until = if stretch.has_lost_rise { stretch.patient_until } else { self.rose_at + QUIET_STEPS };
        let is_given_back = !exceeds(counted, stretch.before);
        if is_given_back || step >= until {
            self.lost_rises += u32::from(stretch.has_lost_rise && !is_given_back);
            (self.stretch, self.untraced) = (None, untraced);
        }
    }

    /// Whether the step after `step` is to be traced. The first steps show a program's lines and its peak.
    pub fn is_open(&self, step: u64) -> bool {
        self.stretch.is_some() || step < QUIET_STEPS
    }
}
