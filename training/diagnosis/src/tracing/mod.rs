//! Decides which steps are traced.
//!
//! The totals are exact on every step, but only a traced one says which lines they belong to. So steps are traced
//! while the totals rise, and for as long as the diagnosis has a use for that.

mod rises;

use leaktop_protocol::event::{Counts, Tracing};

use self::rises::Rises;
use crate::policy::pace::OLD_AGE;
use crate::policy::tracing::{BACKOFF, NEWS_FACTOR};
use crate::series::StepExtras;

/// What the diagnosis has a use for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Need {
    #[default]
    Nothing,
    /// It follows growth that it has explained. The totals bear that out, at this weight per step.
    Explained(f64),
    Tracing,
}

/// A stretch in which light mode leaves known growth untraced.
#[derive(Clone, Copy, Debug)]
struct Rest {
    rate: f64,
    until: u64,
}

#[derive(Debug, Default)]
pub struct TracingPlan {
    pub is_light: bool,
    pub is_held: bool,
    pub rises: Rises,
    need: Need,
    /// The step up to which the lines' counts are still coming back, after a step that was traced in part.
    whole_at: u64,
    rest: Option<Rest>,
    /// The step at which the latest rest ended, or else the last that was not traced, and the length of that rest.
    traced_since: u64,
    last_rest: u64,
}

impl TracingPlan {
    /// Takes in a step. Gives the earlier, untraced rises of the totals that it has repeated.
    pub fn observe(&mut self, step: u64, tracing: Tracing, extras: &StepExtras) -> Vec<(u64, Counts)> {
        match tracing {
            Tracing::Spot => self.whole_at = step + OLD_AGE,
            Tracing::Off if self.rest.is_none() => self.traced_since = step,
            _ => {}
        }
        self.rises.observe(step, tracing, extras.counted, extras.without_site)
    }

    /// Takes in what the diagnosis needs after `step`.
    pub fn follow(&mut self, step: u64, need: Need) {
        self.need = need;
        match (self.rest, need) {
            (None, Need::Explained(rate)) if self.is_light && !self.is_held => {
                self.last_rest = (2 * self.last_rest).max(BACKOFF * (step - self.traced_since));
                self.rest = Some(Rest { rate, until: step + self.last_rest });
            }
            (Some(rest), Need::Explained(rate))
                if !self.is_held && step < rest.until && rate.max(rest.rate) <= NEWS_FACTOR * rate.min(rest.rate) => {}
            (Some(_), _) => (self.rest, self.traced_since, self.need) = (None, step, Need::Tracing),
            (None, _) => {}
        }
    }

    /// Whether something grows and is not traced, so that the lines' counts mean nothing.
    pub fn is_resting(&self) -> bool {
        self.rest.is_some()
    }

    /// How the step after `step` is traced.
    pub fn after(&self, step: u64) -> Tracing {
        let is_wanted = self.need != Need::Nothing || self.rises.is_open(step);
        match self.is_held {
            true => Tracing::Held,
            false if step < self.whole_at || (is_wanted && !self.is_resting()) => Tracing::On,
            false => Tracing::Off,
        }
    }
}
