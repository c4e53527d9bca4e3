//! The first line of a recording.

use serde::{Deserialize, Serialize};

use crate::lane::LanePlan;

/// The format of recordings. Fields and event types may be added within a format. Older ones are migrated as they are read.
pub const FORMAT: u64 = 2;

/// The first line of a recording.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Header {
    /// The release that wrote it. This key marks the file as ours.
    pub leaktop: String,
    /// See [`FORMAT`].
    pub format: u64,
    /// The scenario, script or command.
    pub title: String,
    /// The lanes of a comparison, in the order of their run numbers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lanes: Vec<LanePlan>,
}

impl Header {
    /// The header that this release writes.
    pub fn new(title: String, lanes: Vec<LanePlan>) -> Self {
        Self { leaktop: env!("CARGO_PKG_VERSION").to_owned(), format: FORMAT, title, lanes }
    }
}
