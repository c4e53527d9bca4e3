//! Tells a pile from a full buffer whose entries are being replaced.
//!
//! A line's count rises in both. The entries that a buffer loses were made at another line, or are in no count at all:
//! they are older than the monitor, or come from steps that light mode has not traced.

use leaktop_protocol::finding::Growth;

use super::stage::Stage;
use crate::detectors::{Answer, Pace};
use crate::growth::{Levels, Measurements};
use crate::holder::Holder;
use crate::policy::heap::{KEPT_PACE, NOTED_BYTES};
use crate::policy::pace::{MATCHING_PACE, MEASURABLE_BYTES, OBJECT_WEIGHT, REVIEW_EVERY};

/// What a search says of a pile that the counts alone do not prove.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Grows,
    /// Its holder's length must be read once more.
    Undecided,
    Refills,
}

#[derive(Debug, Default)]
pub struct Corroboration {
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
    /// Whether the pile has shown in what the heap and the accelerators have in use.
    shows_in_use: bool,
    /// In a program that is older than the monitor, the entries that the growth so far accounts for.
    new_entries: Option<u64>,
    /// Its holder's length at the search before.
    last_length: Option<u64>,
}

fn weight(per_step: Growth) -> f64 {
    per_step.bytes + (per_step.tensors + per_step.nodes) * OBJECT_WEIGHT
}

impl Corroboration {
    /// Tracing begins again.
    pub fn resume(&mut self, measured: &Measurements) {
        self.resumed = Some(measured.memory.levels);
    }

    /// Corrects a detector's answer. `has_lengths` says that a search will judge it in its place.
    pub fn check(&mut self, answer: Answer, stage: Stage, has_lengths: bool, measured: &Measurements) -> Answer {
        let now = measured.memory.levels;
        self.first.get_or_insert((now, measured.tensors));
        let (before, resumed) = (std::mem::replace(&mut self.latest, now), self.resumed.take());
        if stage == Stage::Growing {
            // The trend has begun anew with the stretch, so it need not have lasted yet.
            let has_ended = |(pace, resumed): (Pace, Levels)| self.has_ended(weight(pace.per_step), before, resumed);
            return if answer.pace().zip(resumed).is_some_and(has_ended) { Answer::No } else { answer };
        }
        let Answer::Yes(pace) = answer else { return answer };
        self.weigh(pace, measured);
        if self.is_borne_out || has_lengths { answer } else { Answer::TooEarly(pace) }
    }

    fn weigh(&mut self, pace: Pace, measured: &Measurements) {
        let Some((first, tensors)) = self.first else { return };
        let (now, least) = (self.latest, weight(pace.per_step) * KEPT_PACE);
        let more_tensors = pace.per_step.tensors * (now.step - first.step) as f64;
        let is_offset = (measured.tensors.abs_diff(tensors) as f64) < more_tensors * KEPT_PACE;
        let has_risen = !measured.has_gaps || now.rise_since(first) > least;
        self.is_in_doubt = measured.has_gaps || is_offset;
        let in_use = now.change_in_use_since(first);
        // The memory's trend may be that of growth which ended before this case was opened.
        self.is_measured = is_measured(pace, measured) && in_use.unwrap_or(now.rise_since(first)) > least;
        self.is_borne_out = self.is_measured || (has_risen && !is_offset);
        self.shows_in_use = in_use.is_some_and(|change| change > least);
        let rises = (now.step - pace.since) / pace.period.max(1);
        self.new_entries = measured.has_older_tensors.then_some(rises + REVIEW_EVERY);
    }

    /// Whether memory has stayed level over the last gap, or ever since, although the counts rise at `rate`.
    fn has_ended(&self, rate: f64, before_gap: Levels, after_gap: Levels) -> bool {
        let (now, least) = (self.latest, rate * KEPT_PACE);
        let expected = |since| rate * now.steps_since(since);
        let is_level = |since| {
            expected(since) >= NOTED_BYTES && now.change_in_use_since(since).is_some_and(|change| change.abs() < least)
        };
        (self.shows_in_use && (is_level(before_gap) || is_level(after_gap)))
            || (expected(before_gap) >= MEASURABLE_BYTES && now.rise_since(before_gap) <= least)
    }

    /// Takes in what a search has found.
    pub fn judge(&mut self, holder: &Holder) -> Outcome {
        let length = match holder {
            Holder::Unknown if self.is_in_doubt && !self.is_borne_out => return Outcome::Refills,
            Holder::Found(keeper) => keeper.length,
            _ => None,
        };
        let is_in_doubt = |length: &u64| self.is_in_doubt || self.new_entries.is_some_and(|new| *length > new);
        let Some(length) = length.filter(is_in_doubt) else { return Outcome::Grows };
        match self.last_length.replace(length) {
            None => Outcome::Undecided,
            // Its entries may grow, or take the place of smaller ones.
            Some(before) if length > before || self.is_measured => Outcome::Grows,
            Some(_) => Outcome::Refills,
        }
    }

    pub fn has_read_length(&self) -> bool {
        self.last_length.is_some()
    }
}

/// Whether memory has risen along with the pile, by more than it wanders.
fn is_measured(pace: Pace, measured: &Measurements) -> bool {
    let (step, rate) = (measured.step, weight(pace.per_step));
    rate * (step - pace.since) as f64 >= MEASURABLE_BYTES
        && measured.memory.lasting_rate(step, measured.span()) >= rate * MATCHING_PACE
}
