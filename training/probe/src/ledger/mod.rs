//! Every live tensor, storage and autograd node, with the site and step that made it.

mod alive;
mod in_use;
mod leaves;
mod live_set;
mod objects;
mod snapshot;
mod tally;
mod training;

pub use self::in_use::{Reach, Reaches};
pub use self::live_set::{Amount, Sweep};
pub use self::objects::Ledger;
pub use self::tally::Tally;
