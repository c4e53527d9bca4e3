//! What a viewer knows of one training process.

use std::collections::BTreeMap;

use crate::event::{End, Event, Sample, Start};
use crate::finding::Diagnosis;
use crate::site::{Site, SiteId};

/// The events of one process, folded into its present state.
#[derive(Debug, Default)]
pub struct Run {
    /// The lane or rank, when there are several runs.
    pub name: String,
    /// `None` until the process has attached.
    pub start: Option<Start>,
    /// The sites defined so far.
    pub sites: BTreeMap<SiteId, Site>,
    /// The last completed step.
    pub last: Option<Sample>,
    /// The latest diagnosis.
    pub diagnosis: Diagnosis,
    /// Whether training has confirmed that it is held.
    pub paused: bool,
    /// What the user must hear, oldest first.
    pub warnings: Vec<String>,
    /// `None` while it runs.
    pub end: Option<End>,
}

impl Run {
    /// Takes in the next event.
    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Start(start) => self.start = Some(start),
            Event::Site(site) => drop(self.sites.insert(site.id, site)),
            Event::Sample(sample) => self.last = Some(sample),
            Event::Diagnosis(diagnosis) => self.diagnosis = *diagnosis,
            Event::Paused { paused } => self.paused = paused,
            Event::Warning { text } => self.warnings.push(text),
            Event::End(end) => self.end = Some(end),
            Event::Unknown => {}
        }
    }

    /// Steps completed.
    pub fn steps(&self) -> u64 {
        self.last.as_ref().map_or(0, |sample| sample.step)
    }
}
