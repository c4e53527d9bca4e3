//! What a comparison has found.

use leaktop_protocol::finding::Growth;
use serde::Serialize;

/// The table of a comparison, and its recommendation.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Comparison {
    /// The fix to commit. `None` when no fix helps, or before that is known.
    pub best: Option<String>,
    /// The index of the lane that tried it.
    pub best_lane: Option<usize>,
    /// The advice in a few sentences, with the change to make. Empty before that is known.
    pub recommendation: String,
    /// One row per lane, the unfixed one first.
    pub lanes: Vec<Lane>,
}

/// One row of a comparison.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Lane {
    /// No other lane has it.
    pub name: String,
    /// `none`, `no_grad`, `detach` or `auto`.
    pub fix: String,
    /// Growth with the lane's fix in force.
    pub growth_per_step: Option<Growth>,
    /// The most bytes of tensors at any step's end.
    pub peak_bytes: Option<u64>,
    /// The most that was in use at any moment, inside a step too.
    pub true_peak_bytes: Option<u64>,
    /// Time per step.
    pub ms_per_step: Option<f64>,
    /// Whether it trains as the unfixed lane does. `None` when that cannot be told.
    pub same_training: Option<bool>,
    /// The first step at which a fix had changed training.
    pub first_different_step: Option<u64>,
    /// Whether it trains the same, in a few words: `same`, `differs from step 61`, `not repeatable`, `unknown`.
    pub training: String,
    /// What became of the lane in a few words: `leaking`, `leak stopped at 48`, `refused`, `out of memory`.
    pub result: String,
}
