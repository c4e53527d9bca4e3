//! The result of running one training once per fix.

mod comparer;
mod sameness;
mod table;

pub(crate) use self::comparer::Comparer;
pub use self::table::{Comparison, Lane};
