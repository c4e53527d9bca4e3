//! The one owner of fixes: it decides, keeps the record, and orders the subject to carry them out.

mod fix;
mod plans;
mod switching;

pub use self::fix::Authority;
pub use self::plans::{Plans, Request};
pub use self::switching::{Context, Fixes};
