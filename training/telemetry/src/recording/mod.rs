//! The event stream as JSON Lines after a versioned header: on disk, and on the socket to a parent viewer.

mod fold;
mod reader;
mod replay;
mod writer;

use std::io::{self, Write};

use serde::{Deserialize, Serialize};

pub use self::fold::Fold;
pub use self::reader::{Entry, Fault, MAX_LINE_BYTES, MAX_RUNS, Reader};
pub use self::replay::{Replay, ReplayError};
pub use self::writer::{Recorder, RecorderError};
use crate::comparison::LanePlan;
use crate::event::Event;

/// The format of recordings and of reports. Fields and event types may be added within a format.
pub const FORMAT: u64 = 1;

/// The line that ends a complete recording.
const CLOSED: &str = "{\"event\":\"closed\"}\n";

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

/// Writes anything as one line of JSON.
pub fn write_line(sink: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *sink, value)?;
    sink.write_all(b"\n")
}

/// Writes an event of the process with the number `run`.
pub fn write_event(sink: &mut impl Write, run: usize, event: &Event) -> io::Result<()> {
    #[derive(Serialize)]
    struct Line<'a> {
        run: usize,
        #[serde(flatten)]
        event: &'a Event,
    }
    write_line(sink, &Line { run, event })
}
