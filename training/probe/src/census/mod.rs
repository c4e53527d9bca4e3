//! Lists what is alive on a device in the middle of a step, and later what each thing is for.
//!
//! The count takes no strong reference and needs no gate, so any operator can have one made. The labels need both, and
//! are put on when the step ends or fails.

mod allowance;
mod count;
mod labels;
mod timeline;

pub use self::allowance::{Allowance, LEAP};
pub use self::count::Count;
pub use self::labels::{Labeller, Occasion};
pub use self::timeline::take_timeline;
