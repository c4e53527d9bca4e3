//! Counts the inherited pages that a process has copied by writing to them.
//!
//! They show as private memory that grows while anonymous memory does not. But a page also turns private when its last
//! sharer writes to it or ends, so each gain must be borne out by what the process itself has done.

use super::reading::Pages;

fn gain(from: u64, to: u64) -> i64 {
    to as i64 - from as i64
}

#[derive(Clone, Copy, Debug)]
pub struct Copies {
    first: Pages,
    latest: Pages,
    sum: i64,
}

impl Copies {
    pub fn from(first: Pages) -> Self {
        Self { first, latest: first, sum: 0 }
    }

    /// `by_sharer` is the most that another process's writes can have left to this one since the last walk.
    pub fn update(&mut self, to: Pages, by_sharer: u64) {
        let from = std::mem::replace(&mut self.latest, to);
        let turned = gain(from.private, to.private) - gain(from.anonymous, to.anonymous);
        let own = (turned - by_sharer as i64).max(to.touched - from.touched).max(0);
        self.sum += turned.min(own).min(gain(from.faulted, to.faulted));
    }

    pub fn bytes(&self) -> i64 {
        let Self { first, latest, sum } = *self;
        // A copy moves at least half a page into the process's anonymous share. A file's dirty pages move none.
        let shares = first.proportional_anonymous.zip(latest.proportional_anonymous);
        let most = shares.map_or(i64::MAX, |(from, to)| 2 * gain(from, to));
        sum.min(most - gain(first.anonymous, latest.anonymous).max(0)).min(latest.touched).max(0)
    }
}
