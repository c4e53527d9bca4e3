//! Sends events without ever waiting for the viewer.

use std::collections::{BTreeSet, VecDeque};
use std::mem::discriminant;
use std::time::{Duration, Instant};

use flume::{Sender, TrySendError};
use leaktop_protocol::event::{Event, Sample};
use leaktop_protocol::finding::{Diagnosis, Finding};
use leaktop_protocol::site::SiteId;

use crate::ledger::Tally;
use crate::sites::Sites;

/// Events that may wait for the viewer: some seconds of the fastest training.
pub const QUEUE_LENGTH: usize = 8192;
/// Every site is sent this often, so that a damaged line of a recording is made good.
const ALL_SITES_EVERY: u64 = 1000;
/// A diagnosis that differs only in its figures is sent at most this often.
const REFRESH: Duration = Duration::from_millis(500);
/// At the end, the viewer gets this long to make room.
const LAST_PATIENCE: Duration = Duration::from_secs(10);
/// About the heap that a queued sample takes.
const SAMPLE_BYTES: usize = 1024;

pub struct Outbox {
    events: Sender<Event>,
    /// What may not be dropped, and found the queue full.
    backlog: VecDeque<Event>,
    sites_defined: usize,
    /// The sites whose counts have changed since the last sample that got through.
    unsent_sites: BTreeSet<SiteId>,
    unsent_sample: Option<Sample>,
    dropped: u64,
    last_diagnosis: Option<(Instant, Diagnosis)>,
}

/// Whether two diagnoses say the same, but for rates and counts.
fn agree(a: &Diagnosis, b: &Diagnosis) -> bool {
    let gist =
        |finding: &Finding| (finding.id, finding.kind, finding.status, finding.sites.clone(), finding.holder.clone());
    let gists =
        |diagnosis: &Diagnosis| diagnosis.findings.iter().chain(&diagnosis.suspects).map(gist).collect::<Vec<_>>();
    let fixes = |diagnosis: &Diagnosis| {
        diagnosis.fixes.iter().map(|trial| (trial.step, trial.until_step, trial.outcome)).collect::<Vec<_>>()
    };
    a.verdict == b.verdict
        && gists(a) == gists(b)
        && fixes(a) == fixes(b)
        && (a.ignored.len(), a.withdrawn.last()) == (b.ignored.len(), b.withdrawn.last())
        && a.notes.iter().map(|note| note.kind).eq(b.notes.iter().map(|note| note.kind))
}

impl Outbox {
    pub fn new(events: Sender<Event>) -> Self {
        Self {
            events,
            backlog: VecDeque::new(),
            sites_defined: 0,
            unsent_sites: BTreeSet::new(),
            unsent_sample: None,
            dropped: 0,
            last_diagnosis: None,
        }
    }

    /// Sends an event that must arrive, now or later.
    pub fn send(&mut self, event: Event) {
        if matches!(event, Event::Peak(_) | Event::Timeline(_)) {
            self.backlog.retain(|older| discriminant(older) != discriminant(&event));
        }
        self.backlog.push_back(event);
        self.flush();
    }

    /// Defines the sites whose lines have been found since the last call.
    pub fn send_sites(&mut self, sites: &Sites) {
        for site in sites.described_from(self.sites_defined) {
            self.sites_defined += 1;
            self.send(Event::Site(site));
        }
    }

    pub fn flush(&mut self) {
        while let Some(event) = self.backlog.pop_front() {
            if let Err(TrySendError::Full(event)) = self.events.try_send(event) {
                return self.backlog.push_front(event);
            }
        }
    }

    /// Sends a sample whose `sites` are this step's changes, or drops it if the viewer is behind.
    pub fn offer(&mut self, sample: &Sample, tally: &Tally) {
        self.flush();
        self.unsent_sites.extend(sample.sites.iter().map(|row| row.site));
        if sample.step.is_multiple_of(ALL_SITES_EVERY) {
            self.unsent_sites.extend(tally.reported_sites());
        }
        self.dropped += u64::from(self.unsent_sample.take().is_some());
        let sites = self.unsent_sites.iter().map(|&site| tally.reported(site)).collect();
        match self.events.try_send(Event::Sample(Sample { sites, dropped: self.dropped, ..sample.clone() })) {
            Err(TrySendError::Full(Event::Sample(sample))) => self.unsent_sample = Some(sample),
            _ => self.unsent_sites.clear(),
        }
    }

    /// Sends an event that the next of its kind replaces, or drops it if the viewer is behind.
    pub fn offer_event(&mut self, event: Event) {
        self.flush();
        let _ = self.events.try_send(event);
    }

    /// Sends the diagnosis if it is news.
    pub fn update(&mut self, diagnosis: Diagnosis, is_urgent: bool) {
        let is_news = self.last_diagnosis.as_ref().is_none_or(|(sent, last)| {
            let differs = || Diagnosis { step: last.step, ..diagnosis.clone() } != *last;
            is_urgent || !agree(last, &diagnosis) || (sent.elapsed() >= REFRESH && differs())
        });
        if is_news {
            self.last_diagnosis = Some((Instant::now(), diagnosis.clone()));
            self.backlog.retain(|event| !matches!(event, Event::Diagnosis(_)));
            self.send(Event::Diagnosis(Box::new(diagnosis)));
        }
    }

    /// Sends all that is left, the last sample too, and closes the channel.
    pub fn close(self) {
        let deadline = Instant::now() + LAST_PATIENCE;
        let mut left = self.unsent_sample.map(Event::Sample).into_iter().chain(self.backlog);
        left.try_for_each(|event| self.events.send_deadline(event, deadline).ok());
    }

    pub fn heap_bytes(&self) -> usize {
        self.events.len() * SAMPLE_BYTES
    }
}
