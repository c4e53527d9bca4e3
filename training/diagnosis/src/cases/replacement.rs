//! Tells growth from a full buffer whose entries are being replaced.
//!
//! A line's count rises in both. The entries that a buffer loses were made at another line, or are in no count at all:
//! they are older than the monitor, or come from steps that light mode has not traced.

use crate::holder::Ownership;
use crate::policy::heap::WANDER_BYTES;
use crate::policy::pace::{MEASURABLE_BYTES, REVIEW_EVERY};
use crate::series::{Levels, Measurements, Pace, weight};

/// The process's own figures bear a count out if they rise at this share of its rate.
const MATCHING_PACE: f64 = 0.25;

/// What is known of a count that rises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Grows,
    /// Its holder's length must be read once more.
    Undecided,
    Replaces,
}

#[derive(Debug, Default)]
pub struct Replacement {
    /// The levels and the count of all tensors at the first review.
    first: Option<(Levels, u64)>,
    /// The levels at the latest review, and when tracing has resumed since.
    latest: Levels,
    resumed: Option<Levels>,
    /// Whether the counts alone fail to prove the growth.
    is_in_doubt: bool,
    /// Whether the process's own figures have risen at all as they should, and whether beyond mistake.
    is_borne_out: bool,
    is_measured: bool,
    /// Whether the growth has shown in what the heap and the accelerators have in use.
    shows_in_use: bool,
    /// Whether memory has stayed level over a gap in tracing, although the count rises.
    has_ended: bool,
    /// In a program that is older than the monitor, the entries that the growth so far accounts for.
    new_entries: Option<u64>,
    has_older_entries: bool,
    /// Its holder's length at the latest search, and at the one before.
    lengths: [Option<u64>; 2],
    has_no_holder: bool,
}

impl Replacement {
    /// Tracing begins again.
    pub fn resume(&mut self, measured: &Measurements) {
        self.resumed = Some(measured.memory.levels);
    }

    /// Compares the count's pace with the process's own figures.
    pub fn review(&mut self, pace: Pace, is_confirmed: bool, measured: &Measurements) {
        let (now, rate) = (measured.memory.levels, weight(pace.per_step));
        let (first, tensors) = *self.first.get_or_insert((now, measured.tensors));
        let before = std::mem::replace(&mut self.latest, now);
        if let Some(resumed) = self.resumed.take().filter(|_| is_confirmed || self.has_ended) {
            self.has_ended = self.was_level(rate, before, resumed);
        }
        if is_confirmed || !pace.is_lasting {
            return;
        }
        let (least, more_tensors) = (rate * MATCHING_PACE, pace.per_step.tensors * (now.step - first.step) as f64);
        let is_offset = (measured.tensors.abs_diff(tensors) as f64) < more_tensors * MATCHING_PACE;
        let has_risen = !measured.has_gaps || now.rise_since(first) > least;
        let in_use = now.change_in_use_since(first);
        let has_trend = rate * (now.step - pace.since) as f64 >= MEASURABLE_BYTES
            && measured.memory.lasting_rate(now.step, measured.span()) >= 2.0 * least;
        self.is_in_doubt = measured.has_gaps || is_offset;
        // The memory's trend may be that of growth which ended before this case was opened.
        self.is_measured = has_trend && in_use.unwrap_or(now.rise_since(first)) > least;
        self.is_borne_out = self.is_measured || (has_risen && !is_offset);
        self.shows_in_use = in_use.is_some_and(|change| change > least);
        let rises = (now.step - pace.since) / pace.period.max(1);
        self.new_entries = measured.has_older_tensors.then_some(rises + REVIEW_EVERY);
    }

    /// Whether memory has stayed level over the last gap, or ever since, although the counts rise at `rate`.
    fn was_level(&self, rate: f64, before_gap: Levels, after_gap: Levels) -> bool {
        let (now, least) = (self.latest, rate * MATCHING_PACE);
        let expected = |since| rate * now.steps_since(since);
        let is_level = |since| {
            expected(since) >= WANDER_BYTES && now.change_in_use_since(since).is_some_and(|change| change.abs() < least)
        };
        (self.shows_in_use && (is_level(before_gap) || is_level(after_gap)))
            || (expected(before_gap) >= MEASURABLE_BYTES && now.rise_since(before_gap) <= least)
    }

    /// Takes in what a search has found.
    pub fn searched(&mut self, ownership: &Ownership) {
        let length = if let Ownership::Held(holder) = ownership { holder.length } else { None };
        self.has_older_entries |= length.zip(self.new_entries).is_some_and(|(length, new)| length > new);
        (self.lengths, self.has_no_holder) = ([length, self.lengths[0]], *ownership == Ownership::Unknown);
    }

    /// Whether the holder's length was the same at the latest two searches. `None` until it has been read twice.
    pub fn has_same_length(&self) -> Option<bool> {
        self.lengths[0].zip(self.lengths[1]).map(|(now, before)| now == before)
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn finding(&self) -> Finding {
        match (self.lengths[0].filter(|_| self.is_in_doubt || self.has_older_entries), self.lengths[1]) {
            _ if self.has_ended => Finding::Replaces,
            (None, _) if self.has_no_holder && self.is_in_doubt && !self.is_borne_out => Finding::Replaces,
            (None, _) => Finding::Grows,
            (Some(_), None) => Finding::Undecided,
            // Its entries may grow, or take the place of smaller ones.
            (Some(now), Some(before)) if now > before || self.is_measured => Finding::Grows,
            (Some(_), Some(_)) => Finding::Replaces,
        }
    }
}
