//! `leaktop fix`: reruns a program with one candidate edit after another, and keeps those that are proven.
//!
//! Every run has a private view of the files, in which the edits are made. The user's own change only by [`write`].

mod attempt;
mod files;
mod growth;
mod output;
mod progress;
mod proof;
mod runner;
mod search;
mod summary;
mod training;
mod written;

pub use self::files::write;
pub use self::progress::Progress;
pub use self::runner::Runner;
pub use self::search::Search;
pub use self::summary::summary;
