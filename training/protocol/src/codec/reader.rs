//! Reads a recording line by line, as far as it has been written, forgiving what can be forgiven.

use std::io::{self, BufRead, ErrorKind, Read};

use serde::Deserialize;
use serde_json::Value;

use super::header::{FORMAT, Header};
use super::migration::{upgrade_diagnosis, upgrade_sample};
use crate::event::{Event, Sample};
use crate::site::{MAX_SITES, SiteId};
use crate::text;

/// A sample that lists the most sites that a process can have takes under half of this.
pub const MAX_LINE_BYTES: usize = 16 << 20;
/// The most ranks or lanes in one view.
pub const MAX_RUNS: usize = 4096;

/// What a line holds.
#[derive(Debug, PartialEq)]
pub enum Entry {
    /// Always the first.
    Header(Header),
    /// An event, after the number of its process within the recording.
    Event(usize, Event),
    /// A line that cannot be read, by its number.
    Damaged(u64),
    /// The recording is complete.
    Closed,
}

/// Why reading cannot go on. Each reads as the end of a sentence that starts with the file's name.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Fault {
    #[error("is empty; the job may have died before it started recording")]
    Empty,
    #[error("is not a leaktop recording: {0}; make one with --record")]
    Foreign(&'static str),
    #[error(
        "has format {format} (leaktop {release}), newer than the format {FORMAT} that this leaktop reads; upgrade leaktop"
    )]
    Newer { format: u64, release: String },
    #[error("has a line beyond the limit of {}, line {}", text::bytes(MAX_LINE_BYTES as u64), .0)]
    LongLine(u64),
    #[error("has more sites than the limit of {}, at line {}", text::count(MAX_SITES as u64), .0)]
    TooManySites(u64),
    #[error("has more ranks or lanes than the limit of {}", text::count(MAX_RUNS as u64))]
    TooManyRuns,
    #[error("holds a second recording from line {0}; split the file there, and open the folder to see both")]
    Joined(u64),
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
}

/// Reads entries from UTF-8 text that may still be growing.
#[derive(Debug)]
pub struct Reader<R> {
    source: R,
    /// The line in progress.
    line: Vec<u8>,
    number: u64,
    /// That of the header, once it has been read.
    format: Option<u64>,
}

impl<R: BufRead> Reader<R> {
    /// Starts at the first line.
    pub fn new(source: R) -> Self {
        Self { source, line: Vec::new(), number: 0, format: None }
    }

    /// The next entry. `None` when no whole line is left for now.
    pub fn next_entry(&mut self) -> Result<Option<Entry>, Fault> {
        loop {
            let room = MAX_LINE_BYTES + 1 - self.line.len();
            match self.source.by_ref().take(room as u64).read_until(b'\n', &mut self.line) {
                // A compressed stream that was cut short.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(None),
                Err(error) => return Err(error.into()),
                Ok(_) if self.line.ends_with(b"\n") => {}
                Ok(_) if self.line.len() <= MAX_LINE_BYTES => return Ok(None),
                Ok(_) if self.format.is_some() => return Err(Fault::LongLine(self.number + 1)),
                Ok(_) => return Err(Fault::Foreign("its first line is beyond the limit of 16 MiB")),
            }
            if let Some(entry) = self.take_line()? {
                return Ok(Some(entry));
            }
        }
    }

    /// The entry after the last line end, unless it is incomplete. Call it when no more will be written.
    pub fn last_entry(&mut self) -> Result<Option<Entry>, Fault> {
        match self.take_line()? {
            None if self.format.is_none() => Err(Fault::Empty),
            Some(Entry::Damaged(_)) => Ok(None),
            entry => Ok(entry),
        }
    }

    fn take_line(&mut self) -> Result<Option<Entry>, Fault> {
        self.number += 1;
        let line = self.line.trim_ascii();
        let entry = match (line.is_empty(), self.format) {
            (true, _) => Ok(None),
            (false, Some(format)) => entry(line, self.number, format),
            (false, None) => header(line).map(|header| Some(Entry::Header(header))),
        };
        if let Ok(Some(Entry::Header(header))) = &entry {
            self.format = Some(header.format);
        }
        self.line.clear();
        entry
    }
}

fn header(line: &[u8]) -> Result<Header, Fault> {
    let value: Value = serde_json::from_slice(line).map_err(|_| {
        Fault::Foreign(match line {
            _ if line.contains(&b'\r') && line.starts_with(b"{") => "its lines end in a bare CR rather than LF or CRLF",
            [b'{'] | [b'[', ..] => "it is one JSON document, such as a report, and a recording is JSON Lines",
            [b'{', ..] => "its first line is damaged",
            _ => "it is not JSON Lines",
        })
    })?;
    let (Some(release), Some(format)) = (value.get("leaktop"), value["format"].as_u64()) else {
        return Err(Fault::Foreign(match value.get("event").and(value.get("run")) {
            _ if value.get("leaktop").and(value.get("format")).is_some() => {
                "its format is not a whole number, so another tool has rewritten it"
            }
            Some(_) => "its first line, the header, is missing",
            None => "it is some other JSON",
        }));
    };
    if format > FORMAT {
        return Err(Fault::Newer { format, release: text::printable(release.as_str().unwrap_or("?")).into_owned() });
    }
    let header: Header = serde_json::from_value(value).map_err(|_| Fault::Foreign("its first line is damaged"))?;
    if header.lanes.len() > MAX_RUNS { Err(Fault::TooManyRuns) } else { Ok(header) }
}

fn entry(line: &[u8], number: u64, format: u64) -> Result<Option<Entry>, Fault> {
    let is_beyond = |site: SiteId| site as usize >= MAX_SITES;
    let mut entry = own_sample(line).or_else(|| any_entry(line, format));
    if let Some(Entry::Event(_, Event::Sample(sample))) = entry.as_mut().filter(|_| format < 2) {
        upgrade_sample(sample);
    }
    match entry {
        None if header(line).is_ok() => Err(Fault::Joined(number)),
        None | Some(Entry::Event(_, Event::Sample(Sample { step: 0, .. }))) => Ok(Some(Entry::Damaged(number))),
        Some(Entry::Event(_, Event::Unknown)) => Ok(None),
        Some(Entry::Event(_, Event::Site(site))) if is_beyond(site.id) => Err(Fault::TooManySites(number)),
        Some(Entry::Event(_, Event::Sample(sample))) if sample.sites.iter().any(|row| is_beyond(row.site)) => {
            Err(Fault::TooManySites(number))
        }
        entry => Ok(entry),
    }
}

/// Nearly every line is a sample as we write it. Knowing that beforehand saves serde a copy of the line's tree.
fn own_sample(line: &[u8]) -> Option<Entry> {
    let line = str::from_utf8(line).ok()?;
    let (run, rest) = line.strip_prefix("{\"run\":")?.split_once(',')?;
    rest.strip_prefix("\"event\":\"sample\",")?;
    Some(Entry::Event(run.parse().ok()?, Event::Sample(serde_json::from_str(line).ok()?)))
}

fn any_entry(line: &[u8], format: u64) -> Option<Entry> {
    #[derive(Deserialize)]
    struct Envelope {
        event: String,
        #[serde(default)]
        run: usize,
    }
    let Envelope { event, run } = serde_json::from_slice(line).ok().filter(|_| line.starts_with(b"{"))?;
    let event = match event.as_str() {
        "closed" => return Some(Entry::Closed),
        "diagnosis" if format < 2 => {
            let mut diagnosis = serde_json::from_slice(line).ok()?;
            upgrade_diagnosis(&mut diagnosis);
            serde_json::from_value(diagnosis)
        }
        _ => serde_json::from_slice(line),
    };
    Some(Entry::Event(run, event.ok()?))
}
