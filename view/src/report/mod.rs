//! The final reports on a board: JSON for programs, and text and HTML for people.

pub mod html;
mod json;
mod merge;
mod peak_words;
pub mod words;

pub use self::json::json;
