//! Proposes the edits that may cure a leak. It runs nothing: a rerun of the program decides which of them to keep.
//!
//! No candidate drops data that the program could read. Each takes away a history, a copy or a registration.

mod edit;
mod leak;
mod python;
mod rust;
mod sources;
mod text;
mod values;

use leaktop_protocol::site::Line;

pub use self::edit::Candidate;
pub use self::leak::Leak;
pub use self::sources::Sources;
pub use self::values::{Survey, Values};

/// The candidates for a leak, the likeliest first. No two give the same source.
pub fn candidates(sources: &Sources, leak: &Leak, values: &Values) -> Vec<Candidate> {
    let trees = sources.parse();
    let all = if leak.is_in_rust() { rust::candidates(&trees, leak) } else { python::candidates(&trees, leak, values) };
    distinct(all)
}

/// Candidates that delete a variable which one of these lines sets, after its last use. Of globals, only those
/// of the `script` that was started are deleted.
pub fn deletions(sources: &Sources, lines: &[Line], script: Option<&str>) -> Vec<Candidate> {
    distinct(python::deletions(&sources.parse(), lines, script))
}

fn distinct(all: Vec<Candidate>) -> Vec<Candidate> {
    let mut distinct: Vec<Candidate> = Vec::new();
    for candidate in all.into_iter().filter(|candidate| !candidate.edits.is_empty()) {
        if distinct.iter().all(|known| known.edits != candidate.edits) {
            distinct.push(candidate);
        }
    }
    distinct
}
