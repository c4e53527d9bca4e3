//! Gives a line the rises that it made while nothing was traced, so that a leak is called no later for them.
//!
//! A leak that rises once an epoch has its first rise untraced, and without it would be called a whole epoch later. So
//! when the totals rise in the same way in a traced step, the counters that rise with them get the earlier rises too. A
//! counter that ever falls loses its credit, so none can add up to a trend by credit alone.

use leaktop_protocol::event::Counts;
use rustc_hash::FxHashMap;

use super::sites::Counter;
use crate::policy::trend::SUSPECT_RISES;

#[derive(Debug, Default)]
pub struct Credits {
    /// The rises that are being given out in this step, each with its own step.
    pub due: Vec<(u64, Counts)>,
    /// What each counter has been given, and how often it has risen by itself since.
    given: FxHashMap<Counter, (i64, u64)>,
}

impl Credits {
    /// Takes in the change of a counter that last rose at step `rose_at`. Gives the earlier steps and values that its
    /// floor is to get first, and what is to be added to its own value.
    pub fn changed(&mut self, counter: Counter, before: i64, now: i64, rose_at: u64) -> (Vec<(u64, i64)>, i64) {
        if now < before {
            self.given.remove(&counter);
            return (Vec::new(), 0);
        }
        let mut credit = self.given.get(&counter).map_or(0, |given| given.0);
        let rises = self.due.iter().map(|&(step, rise)| (step, counter.0.of(rise)));
        let earlier = Vec::from_iter(rises.filter(|&(step, rise)| step > rose_at && rise > 0).map(|(step, rise)| {
            credit += rise.min(now - before);
            (step, before + credit)
        }));
        if credit > 0 {
            let given = self.given.entry(counter).or_default();
            *given = (credit, given.1 + 1);
        }
        (earlier, credit)
    }

    /// Whether a counter's trend rests on its credit, so that too few of its objects may be known to explain it.
    pub fn is_needed_by(&self, counter: &Counter) -> bool {
        self.given.get(counter).is_some_and(|&(_, own_rises)| own_rises < SUSPECT_RISES)
    }

    /// The counter starts anew.
    pub fn forget(&mut self, counter: &Counter) {
        self.given.remove(counter);
    }
}
