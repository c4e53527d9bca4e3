//! Tells growth from a full buffer whose entries are being replaced.
//!
//! A line's count rises in both. The entries that a buffer loses were made at another line, or are in no count at all:
//! they are older than the monitor, or come from steps that were not traced.

use crate::holder::Ownership;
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
    /// Whether the counts alone fail to prove the growth.
    is_in_doubt: bool,
    /// Whether the process's own figures have risen at all as they should, and whether beyond mistake.
    is_borne_out: bool,
    is_measured: bool,
    /// In a program that is older than the monitor, the entries that the growth so far accounts for.
    new_entries: Option<u64>,
    has_older_entries: bool,
    /// Its holder's length at the latest search, and at the one before.
    lengths: [Option<u64>; 2],
    has_no_holder: bool,
}

impl Replacement {
    /// Compares the count's pace with the process's own figures.
    pub fn review(&mut self, pace: Pace, is_confirmed: bool, measured: &Measurements) {
        let (now, rate) = (measured.memory.levels, weight(pace.per_step));
        let (first, tensors) = *self.first.get_or_insert((now, measured.tensors));
        if is_confirmed || !pace.is_lasting {
            return;
        }
        let (least, more_tensors) = (rate * MATCHING_PACE, pace.per_step.tensors * (now.step - first.step) as f64);
        let is_offset = (measured.tensors.abs_diff(tensors) as f64) < more_tensors * MATCHING_PACE;
        let in_use = now.change_in_use_since(first);
        let has_trend = rate * (now.step - pace.since) as f64 >= MEASURABLE_BYTES
            && measured.memory.lasting_rate(now.step, measured.span()) >= 2.0 * least;
        self.is_in_doubt = is_offset || measured.are_untraced_replaced();
        // The memory's trend may be that of growth which ended before this case was opened.
        self.is_measured = has_trend && in_use.unwrap_or(now.rise_since(first)) > least;
        self.is_borne_out = self.is_measured || !is_offset;
        let rises = (now.step - pace.since) / pace.period.max(1);
        self.new_entries = measured.has_older_tensors.then_some(rises + REVIEW_EVERY);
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

    pub fn finding(&self) -> Finding {
        match (self.lengths[0].filter(|_| self.is_in_doubt || self.has_older_entries), self.lengths[1]) {
            (None, _) if self.has_no_holder && self.is_in_doubt && !self.is_borne_out => Finding::Replaces,
            (None, _) => Finding::Grows,
            (Some(_), None) => Finding::Undecided,
            // Its entries may grow, or take the place of smaller ones.
            (Some(now), Some(before)) if now > before || self.is_measured => Finding::Grows,
            (Some(_), Some(_)) => Finding::Replaces,
        }
    }
}
