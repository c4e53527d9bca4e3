//! The result of running one training once per fix.

use serde::Serialize;

use crate::finding::Growth;

/// The table of a comparison, and its recommendation.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Comparison {
    /// The fix to commit. `None` when no toggle helps, or before that is known.
    pub best: Option<String>,
    /// The advice in a few sentences, with the change to make. Empty before that is known.
    pub recommendation: String,
    /// One row per lane, the unfixed one first.
    pub lanes: Vec<Lane>,
}

/// One row of a comparison.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Lane {
    /// `none`, `no_grad` or `detach`.
    pub fix: String,
    /// Growth with the lane's fix in force.
    pub growth_per_step: Option<Growth>,
    /// The most bytes of tensors at any step's end.
    pub peak_bytes: Option<u64>,
    /// Time per step.
    pub ms_per_step: Option<f64>,
    /// Whether it trains as the unfixed lane does. `None` when that cannot be told.
    pub same_training: Option<bool>,
    /// The same in a few words: `same`, `differs from step 61`, `not repeatable`, `unknown`.
    pub training: String,
    /// What became of the lane in a few words: `leaking`, `stopped at step 48`, `refused`, `out of memory`.
    pub result: String,
}
