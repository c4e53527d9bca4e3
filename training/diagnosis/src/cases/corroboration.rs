//! Checks a pile against the process's own figures, where light mode has left steps out.
//!
//! What those steps made is in no count. So when tracing resumes, a full buffer seems to fill again as its entries are
//! replaced by counted ones.

use crate::detectors::Answer;
use crate::growth::{Levels, Measurements};
use crate::policy::heap::KEPT_PACE;
use crate::policy::light::DISPROOF_BYTES;
use crate::policy::pace::{OBJECT_WEIGHT, REVIEW_EVERY};

#[derive(Debug, Default)]
pub struct Corroboration {
    /// The step from which growth is measured, and the levels then.
    from: Option<(u64, Levels)>,
    reviewed_at: u64,
}

impl Corroboration {
    /// Corrects a detector's answer. `has_lengths` says that a container's length will be checked in its place.
    pub fn check(&mut self, answer: Answer, is_confirmed: bool, has_lengths: bool, measured: &Measurements) -> Answer {
        let now = (measured.step, measured.memory.levels);
        let is_after_gap = std::mem::replace(&mut self.reviewed_at, now.0) + REVIEW_EVERY < now.0;
        let (since, before) = *self.from.get_or_insert(now);
        let Answer::Yes(pace) = answer else { return answer };
        let rate = pace.per_step.bytes + (pace.per_step.tensors + pace.per_step.nodes) * OBJECT_WEIGHT;
        let expected = rate * (now.0 - since) as f64;
        let is_borne_out = !measured.has_gaps || now.1.gain_over(before) > expected * KEPT_PACE;
        match is_confirmed {
            false if !is_borne_out && !has_lengths => Answer::TooEarly(pace),
            true if is_after_gap && expected >= DISPROOF_BYTES => {
                self.from = Some(now);
                if is_borne_out { answer } else { Answer::No }
            }
            _ => answer,
        }
    }
}
