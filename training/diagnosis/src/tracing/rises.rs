//! Says when the totals are above all that was usual, and for how long another rise should be waited for.

use leaktop_protocol::event::{Counts, Tracing};

use crate::policy::pace::OLD_AGE;
use crate::policy::tracing::{FIRST_LONGEST_WAIT, NEWS_FACTOR, SURVEY_EVERY};
use crate::policy::trend::{CONFIRM_RISES, QUIET_PERIODS, QUIET_STEPS, SUSPECT_RISES};

/// The most that one total has been since it was last level.
#[derive(Clone, Copy, Debug, Default)]
struct Ceiling {
    height: u64,
    /// The most since the last survey.
    recent_height: u64,
    latest: u64,
    changed_at: u64,
}

impl Ceiling {
    fn observe(&mut self, step: u64, value: u64) {
        if std::mem::replace(&mut self.latest, value) != value {
            self.changed_at = step;
        }
        // An early peak must not hide a leak that begins below it.
        if value > self.height || step >= self.changed_at + QUIET_STEPS {
            self.height = value;
        }
        self.recent_height = self.recent_height.max(value);
        if step.is_multiple_of(SURVEY_EVERY) {
            self.height = self.height.min(std::mem::take(&mut self.recent_height));
        }
    }
}

/// Tensors, bytes and nodes.
type Figures = [u64; 3];

fn figures(Counts { tensors, bytes, nodes }: Counts) -> Figures {
    [tensors, bytes, nodes]
}

fn exceeds(figures: Figures, others: Figures) -> bool {
    figures.into_iter().zip(others).any(|(figure, other)| figure > other)
}

/// A rise above the ceilings.
#[derive(Clone, Copy, Debug)]
struct Rise {
    step: u64,
    from: Figures,
    by: Figures,
    tracing: Tracing,
}

impl Rise {
    fn is_like(&self, other: &Self) -> bool {
        self.by.into_iter().zip(other.by).all(|(a, b)| a.max(b) as f64 <= NEWS_FACTOR * a.min(b) as f64)
    }
}

/// Rises that follow each other closely enough to be traced in one go.
#[derive(Clone, Copy, Debug)]
struct Stretch {
    first: Rise,
    /// How long to go on if that turns out to have been made untraced.
    patient_until: u64,
}

#[derive(Debug, Default)]
pub struct Rises {
    ceilings: [Ceiling; 3],
    rose_at: u64,
    stretch: Option<Stretch>,
    /// What had no site when the last stretch ended.
    untraced: Figures,
    /// The latest rises of steps that were not traced from their start, and how many stretches have had such a one last.
    lost: Vec<Rise>,
    losses: u32,
    /// The latest rises of any step.
    latest: Vec<Rise>,
    surveyed_at: u64,
}

impl Rises {
    /// Gives the untraced rises that this step, if it was traced whole, has been seen to repeat.
    pub fn observe(&mut self, step: u64, tracing: Tracing, counted: Counts, untraced: Counts) -> Vec<(u64, Counts)> {
        let (counted, from) = (figures(counted), self.ceilings.map(|ceiling| ceiling.height));
        self.ceilings.iter_mut().zip(counted).for_each(|(ceiling, value)| ceiling.observe(step, value));
        self.lost.retain(|lost| exceeds(counted, lost.from));
        self.latest.retain(|rise| exceeds(counted, rise.from));
        if step.is_multiple_of(SURVEY_EVERY) && self.ceilings.iter().any(|it| step < it.changed_at + QUIET_STEPS) {
            self.surveyed_at = step;
        }
        if !exceeds(counted, from) {
            self.end_stretch_if_due(step, counted, figures(untraced));
            return Vec::new();
        }
        let rise =
            Rise { step, from, tracing, by: std::array::from_fn(|index| counted[index].saturating_sub(from[index])) };
        // What rises once an epoch does so again after about as long. One that keeps coming is waited for longer.
        let wait = (step - self.rose_at).min(FIRST_LONGEST_WAIT << self.losses.min(u32::BITS));
        let stretch = self.stretch.get_or_insert(Stretch { first: rise, patient_until: 0 });
        stretch.patient_until = stretch.patient_until.max(step + QUIET_STEPS + QUIET_PERIODS * wait);
        self.rose_at = step;
        self.latest.drain(..self.latest.len().saturating_sub(2 * CONFIRM_RISES as usize));
        self.latest.push(rise);
        if !tracing.is_whole() {
            self.lost.drain(..self.lost.len().saturating_sub(SUSPECT_RISES as usize - 1));
            self.lost.push(rise);
            return Vec::new();
        }
        let repeated = self.lost.extract_if(.., |lost| lost.is_like(&rise));
        repeated
            .map(|Rise { step, by: [tensors, bytes, nodes], .. }| (step, Counts { tensors, bytes, nodes }))
            .collect()
    }

    fn end_stretch_if_due(&mut self, step: u64, counted: Figures, untraced: Figures) {
        let Some(stretch) = self.stretch.filter(|_| step >= self.rose_at + OLD_AGE) else { return };
        // A rise that was traced needs no patience: whatever had it traced will do so the next time.
        let is_lost = exceeds(untraced, self.untraced) && stretch.first.step > 1;
        let is_given_back = !exceeds(counted, stretch.first.from);
        if is_given_back || step >= if is_lost { stretch.patient_until } else { self.rose_at + QUIET_STEPS } {
            self.losses += u32::from(is_lost && !is_given_back);
            self.lost.retain(|lost| is_lost || lost.tracing == Tracing::Off || lost.step < stretch.first.step);
            (self.stretch, self.untraced) = (None, untraced);
        }
    }

    /// Whether the rises from step `since` on are enough for a suspicion, but were not all traced.
    pub fn are_partly_lost(&self, since: u64) -> bool {
        let from_lost = self.latest.iter().skip_while(|rise| rise.step < since || rise.tracing.is_whole());
        from_lost.count() as u64 >= SUSPECT_RISES
    }

    /// Whether the step after `step` is to be traced. The first steps show a program's lines and its peak.
    pub fn is_open(&self, step: u64) -> bool {
        self.stretch.is_some() || step < self.surveyed_at + QUIET_STEPS
    }
}
