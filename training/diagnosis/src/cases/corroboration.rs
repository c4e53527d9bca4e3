//! Tells a pile from a full buffer whose entries are being replaced.
//!
//! A line's count rises in both. The entries that a buffer loses were made at another line, or are in no count at all:
//! they are older than the monitor, or come from steps that light mode has not traced.

use leaktop_protocol::finding::Growth;

use crate::detectors::{Answer, Pace};
use crate::growth::{Levels, Measurements};
use crate::holder::Holder;
use crate::policy::heap::KEPT_PACE;
use crate::policy::pace::{MATCHING_PACE, MEASURABLE_BYTES, OBJECT_WEIGHT, REVIEW_EVERY};

/// What a search says of a pile that the counts alone do not prove.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Grows,
    /// Its holder's length must be read once more.
    Undecided,
    Refills,
}

/// Where growth is measured from.
#[derive(Clone, Copy, Debug)]
struct Mark {
    step: u64,
    levels: Levels,
    tensors: u64,
}

#[derive(Debug, Default)]
pub struct Corroboration {
    from: Option<Mark>,
    reviewed_at: u64,
    /// Whether the counts alone fail to prove the growth, as of the last review.
    is_in_doubt: bool,
    /// Whether the process's own figures have risen at all as they should, and whether beyond mistake.
    is_borne_out: bool,
    is_measured: bool,
    /// In a program that is older than the monitor, the entries that the growth so far accounts for.
    new_entries: Option<u64>,
    /// Its holder's length at the search before.
    last_length: Option<u64>,
}

fn weight(per_step: Growth) -> f64 {
    per_step.bytes + (per_step.tensors + per_step.nodes) * OBJECT_WEIGHT
}

impl Corroboration {
    /// Corrects a detector's answer. `has_lengths` says that a search will judge it in its place.
    pub fn check(&mut self, answer: Answer, is_confirmed: bool, has_lengths: bool, measured: &Measurements) -> Answer {
        let now = Mark { step: measured.step, levels: measured.memory.levels, tensors: measured.tensors };
        let is_after_gap = std::mem::replace(&mut self.reviewed_at, now.step) + REVIEW_EVERY < now.step;
        let from = *self.from.get_or_insert(now);
        let Answer::Yes(pace) = answer else { return answer };
        let steps = (now.step - from.step) as f64;
        let (expected, more_tensors) = (weight(pace.per_step) * steps, pace.per_step.tensors * steps);
        let is_offset = (now.tensors.abs_diff(from.tensors) as f64) < more_tensors * KEPT_PACE;
        let has_risen = !measured.has_gaps || now.levels.gain_over(from.levels) > expected * KEPT_PACE;

        self.is_measured = is_measured(pace, measured);
        self.is_in_doubt = measured.has_gaps || is_offset;
        self.is_borne_out = self.is_measured || (has_risen && !is_offset);
        let rises = (now.step - pace.since) / pace.period.max(1);
        self.new_entries = measured.has_older_tensors.then_some(rises + REVIEW_EVERY);
        match is_confirmed {
            false if !self.is_borne_out && !has_lengths => Answer::TooEarly(pace),
            true if is_after_gap && expected >= MEASURABLE_BYTES => {
                self.from = Some(now);
                if has_risen { answer } else { Answer::No }
            }
            _ => answer,
        }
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
