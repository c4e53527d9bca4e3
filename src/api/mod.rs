//! What a tch program uses.

#[cfg(feature = "tch")]
pub mod monitor;
pub mod report;
