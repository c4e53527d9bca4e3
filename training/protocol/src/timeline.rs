//! Memory through one step, from its first operator to its last.

use serde::{Deserialize, Serialize};

use crate::names::named_enum;
use crate::peak::Roles;
use crate::site::SiteId;

/// A timeline has at most this many moments, however many operators its step has.
pub const MOST_MOMENTS: usize = 192;

named_enum! {
    /// A part of a step.
    Phase {
        /// What the first step has before its first graph, such as building the model.
        Setup = "setup",
        /// Whatever runs outside the other three.
        #[default]
        Forward = "forward",
        /// The autograd engine.
        Backward = "backward",
        /// An optimizer's step.
        Optimizer = "optimizer",
    }
}

/// The end of one operator: of several in a row, the one that left the most in use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Moment {
    /// The operator's number within the step, from 1.
    pub operator: u64,
    /// The part of the step.
    pub phase: Phase,
    /// The operator with its line. `None` in an optimizer whose operators were not watched.
    pub site: Option<SiteId>,
    /// The innermost module that was running, or in a tch program the scopes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    /// What was in use.
    pub roles: Roles,
}

/// The step of a peak, or the one in which memory ran out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepTimeline {
    /// The busiest accelerator, else `cpu`.
    pub device: String,
    /// Counted from 1.
    pub step: u64,
    /// The most that the program could have had in use there.
    pub limit: Option<u64>,
    /// Whether tracing began within the step, so that its first operators are missing.
    pub starts_late: bool,
    /// Whether the step ended because memory was refused.
    pub has_failed: bool,
    /// Whether that was after its last operator, in code that has none, such as a compiled region.
    pub failed_later: bool,
    /// The operators that were traced.
    pub operators: u64,
    /// In order.
    pub moments: Vec<Moment>,
}
