//! Writes the lines of a recording.

use std::io::{self, Write};

use serde::Serialize;

use crate::event::Event;

/// The line that ends a complete recording.
pub const CLOSED: &str = "{\"event\":\"closed\"}\n";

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
