//! The lanes of a comparison, as a recording's header lists them.

use serde::{Deserialize, Serialize};

use crate::command::FixPlan;

/// The name and the fix of the lane that the others are measured against.
pub const UNFIXED: &str = "none";

/// What a lane sets out to try.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LanePlan {
    /// No other lane has it.
    pub name: String,
    /// `none`, `no_grad`, `detach` or `auto`.
    pub fix: String,
}

impl LanePlan {
    /// The unfixed lane, then one per fix. A lane is named by its kind of fix, unless another has the same.
    pub fn all(fixes: &[FixPlan]) -> Vec<Self> {
        let kind = |plan: &FixPlan| match plan {
            FixPlan::Auto(None) => "auto".to_owned(),
            FixPlan::Auto(Some(fix)) | FixPlan::At { fix, .. } => fix.to_string(),
        };
        let fixed = fixes.iter().map(|plan| {
            let is_alone = fixes.iter().filter(|other| kind(other) == kind(plan)).count() == 1;
            Self { name: if is_alone { kind(plan) } else { plan.to_string() }, fix: kind(plan) }
        });
        [Self { name: UNFIXED.to_owned(), fix: UNFIXED.to_owned() }].into_iter().chain(fixed).collect()
    }
}
