//! The one owner of fixes: it decides, keeps the record, and orders the subject to carry them out.

mod fix;
mod plans;
mod proof;
mod safety;
mod switching;

pub use self::fix::Authority;
pub use self::plans::{Plans, Request};
pub use self::proof::Doubt;
pub use self::safety::Question;
pub use self::switching::{Context, Fixes};
