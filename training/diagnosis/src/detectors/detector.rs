//! What every detector does.

use std::collections::BTreeSet;

use leaktop_protocol::finding::Growth;
use leaktop_protocol::site::Site;

use crate::floor::Trend;
use crate::growth::{Counter, Measurements, growth_of};
use crate::leak::Leak;
use crate::snapshot::Snapshot;

/// Growth that is going on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    pub per_step: Growth,
    /// The step at which it began.
    pub since: u64,
    /// The steps between two rises.
    pub period: u64,
}

/// Is it a leak?
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    No,
    /// It grows, but has not for long enough.
    TooEarly(Pace),
    Yes(Pace),
}

impl Answer {
    /// The answer that these trends give together.
    pub fn of(trends: &[Trend], per_step: Growth) -> Self {
        let (since, period) =
            (trends.iter().map(|trend| trend.since).min(), trends.iter().map(|trend| trend.period).min());
        match since.zip(period).map(|(since, period)| Pace { per_step, since, period }) {
            None => Self::No,
            Some(pace) if trends.iter().any(|trend| trend.lasting) => Self::Yes(pace),
            Some(pace) => Self::TooEarly(pace),
        }
    }

    /// The answer for a leak of `counters`, of which only those that are `decisive` make it a leak of its kind.
    pub fn by_counters(counters: &BTreeSet<Counter>, measured: &Measurements, decisive: fn(&Counter) -> bool) -> Self {
        let trends =
            counters.iter().filter(|counter| decisive(counter)).filter_map(|counter| measured.trends.get(counter));
        Self::of(&Vec::from_iter(trends.copied()), growth_of(&measured.trends, counters))
    }

    pub fn pace(self) -> Option<Pace> {
        match self {
            Self::No => None,
            Self::TooEarly(pace) | Self::Yes(pace) => Some(pace),
        }
    }
}

/// A snapshot, and what is needed to read it.
pub struct Scene<'a> {
    pub snapshot: &'a Snapshot,
    pub measured: &'a Measurements,
    pub sites: &'a [Site],
    /// The counters that earlier detectors can explain.
    pub explained: &'a BTreeSet<Counter>,
}

/// Finds the leaks of one kind of object.
pub trait Detector: Send {
    /// The leaks that a snapshot shows.
    fn explain(&self, scene: &Scene) -> Vec<Leak>;

    /// Says whether a leak that it has reported, with these counters, is one now.
    fn judge(&self, counters: &BTreeSet<Counter>, measured: &Measurements) -> Answer;

    /// A fix has been switched, so the past no longer tells.
    fn restart(&mut self) {}
}
