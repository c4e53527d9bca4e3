//! The final reports on a board: JSON for programs, and text and HTML for people.

pub mod html;
mod json;
mod merge;
mod peak_words;
pub mod words;

pub(crate) use self::json::FORMAT;
pub use self::json::{finding_json, json};
pub use self::merge::is_same_finding;
