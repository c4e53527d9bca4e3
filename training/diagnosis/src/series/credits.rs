//! Gives a line the rises that it made while nothing was traced, so that a leak is called no later for them.
//!
//! A leak that rises once an epoch has its first rise untraced, and without it would be called a whole epoch later. So
//! the rises of the totals are remembered, and credited to the counters that rise when the totals next do. A counter
//! that ever falls loses its credit, so none can add up to a trend by credit alone.

use leaktop_protocol::event::Counts;
use rustc_hash::FxHashMap;

use super::sites::{Counter, Quantity};
use crate::policy::trend::{CONFIRM_RISES, SUSPECT_RISES};

#[derive(Debug, Default)]
pub struct Credits {
    /// Of the latest step.
    totals: Counts,
    /// The steps in which they have risen untraced, each with the totals before and after.
    lost: Vec<(u64, Counts, Counts)>,
    /// Those that are being given out in this step.
    due: Vec<(u64, Counts, Counts)>,
    /// What each counter has been given, and how often it has risen by itself since.
    given: FxHashMap<Counter, (i64, u64)>,
}

fn exceeds(totals: Counts, others: Counts) -> bool {
    Quantity::ALL.into_iter().any(|quantity| quantity.of(totals) > quantity.of(others))
}

impl Credits {
    /// Takes in a step's totals, before its sites.
    pub fn observe(&mut self, step: u64, totals: Counts, is_traced: bool) {
        let before = std::mem::replace(&mut self.totals, totals);
        self.due.clear();
        self.lost.retain(|&(_, before, _)| exceeds(totals, before));
        if exceeds(totals, before) && is_traced {
            std::mem::swap(&mut self.due, &mut self.lost);
        } else if exceeds(totals, before) {
            self.lost.drain(..self.lost.len().saturating_sub(CONFIRM_RISES as usize));
            self.lost.push((step, before, totals));
        }
    }

    /// Takes in a counter's change. Gives the earlier steps and values that its floor is to get first, and what is to
    /// be added to its own value.
    pub fn changed(&mut self, counter: Counter, before: i64, now: i64) -> (Vec<(u64, i64)>, i64) {
        if now < before {
            self.given.remove(&counter);
            return (Vec::new(), 0);
        }
        let mut credit = self.given.get(&counter).map_or(0, |given| given.0);
        let rises = self.due.iter().map(|&(step, before, after)| (step, counter.0.of(after) - counter.0.of(before)));
        let earlier = Vec::from_iter(rises.filter(|&(_, rise)| rise > 0).map(|(step, rise)| {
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
        self.lost.clear();
    }
}
