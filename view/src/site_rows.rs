//! The table of sites: one row per finding, then the sites that belong to none, by place.

use leaktop_protocol::event::Counts;
use leaktop_protocol::finding::{Finding, Growth, Status};
use leaktop_protocol::site::{ADOPTED, Place, Site, SiteId, list_places};
use rustc_hash::FxHashSet;

use crate::run::Run;

/// What is and is not counted of the tensors that are older than the monitor.
pub const ADOPTION: &str = "The row \"before the monitor\" has the tensors whose line is unknown: those made before \
    leaktop started, if the first 3 steps use them, and those made in a step that was not traced. They are counted, \
    but never blamed.";

/// What a row stands for. It stays the same while rows change order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowKey {
    /// A finding, a suspect or intended growth, by its id.
    Finding(u32),
    /// The sites that share the place of this one.
    Place(SiteId),
    /// Whatever existed before the monitor started.
    Adopted,
}

/// What the table measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// Growth per step, in the steps leading up to this one.
    RateAt(u64),
    /// The whole change from one step to another.
    Between(u64, u64),
}

/// One row of the table.
#[derive(Clone, Debug)]
pub struct Row {
    /// What it stands for.
    pub key: RowKey,
    /// The sites that it sums.
    pub members: Vec<SiteId>,
    /// What they have alive.
    pub counts: Counts,
    /// By the table's [`Measure`].
    pub growth: Growth,
}

impl Row {
    /// The row's finding or suspect.
    pub fn finding<'a>(&self, run: &'a Run) -> Option<&'a Finding> {
        run.leaks().find(|finding| self.key == RowKey::Finding(finding.id))
    }

    /// The row's growth, if the user has marked it as intended.
    pub fn intended<'a>(&self, run: &'a Run) -> Option<&'a Finding> {
        run.diagnosis.ignored.iter().find(|finding| self.key == RowKey::Finding(finding.id))
    }

    /// Whichever of those two it has.
    pub fn diagnosed<'a>(&self, run: &'a Run) -> Option<&'a Finding> {
        self.finding(run).or(self.intended(run))
    }

    /// Where it is in the program. Empty for the adopted row, and for host growth with no known line.
    pub fn places(&self, run: &Run) -> Vec<Place> {
        match self.key {
            RowKey::Finding(_) => self.diagnosed(run).map(|finding| finding.sites.clone()).unwrap_or_default(),
            RowKey::Place(site) => run.sites.get(&site).map(|site| site.place()).into_iter().collect(),
            RowKey::Adopted => Vec::new(),
        }
    }

    /// `validate train.rs:88`, with `+2` for further lines.
    pub fn label(&self, run: &Run) -> String {
        match (self.key, self.places(run).as_slice()) {
            (RowKey::Adopted, _) => "before the monitor".to_owned(),
            (_, []) => "no known line".to_owned(),
            (_, one @ [_]) => list_places(one),
            (_, [first, rest @ ..]) => format!("{first} +{}", rest.len()),
        }
    }

    /// Its finding's kind, with `?` if suspected and `✓` if stopped; else how the row behaves.
    pub fn state(&self, run: &Run) -> String {
        match self.finding(run) {
            Some(finding) => match finding.status {
                Status::Growing => finding.title(),
                Status::Suspected => format!("{}?", finding.title()),
                Status::Stopped => format!("{} ✓", finding.title()),
            },
            None if self.intended(run).is_some() => "intended".to_owned(),
            None if self.key == RowKey::Adopted => "no line".to_owned(),
            None if self.grows() => "rising".to_owned(),
            None if self.feeds_loss(run) => "feeds the loss".to_owned(),
            None => "steady".to_owned(),
        }
    }

    /// The members on the row's own lines. A finding's other members only allocate what it keeps alive.
    fn own_sites<'a>(&'a self, run: &'a Run) -> impl Iterator<Item = &'a Site> {
        let places = self.places(run);
        let sites = self.members.iter().filter_map(|id| run.sites.get(id));
        sites.filter(move |site| places.iter().any(|place| place.covers(site)))
    }

    /// Whether backward has run nodes of the row's lines, so that a fix there may change training.
    pub fn feeds_loss(&self, run: &Run) -> bool {
        self.own_sites(run).any(|site| run.diagnosis.feeds_loss.contains(&site.id))
    }

    /// Whether a fix on these places acts on the row's lines.
    pub fn is_under(&self, run: &Run, places: &[Place]) -> bool {
        self.places(run).iter().any(|place| places.contains(place))
            || self.own_sites(run).any(|site| places.iter().any(|place| place.covers(site)))
    }

    /// Whether anything in it grows.
    pub fn grows(&self) -> bool {
        self.growth.bytes > 0.0 || self.growth.tensors > 0.0 || self.growth.nodes > 0.0
    }

    /// Whether it has nothing alive, does not grow, and is no finding.
    pub fn is_idle(&self) -> bool {
        matches!(self.key, RowKey::Place(_)) && self.counts == Counts::default() && self.growth == Growth::default()
    }

    /// Growth in bytes, with what tensors and nodes cost beside their storages, since a graph of scalars leaks too.
    fn total_growth(&self) -> f64 {
        const OBJECT_BYTES: f64 = 512.0;
        self.growth.bytes + OBJECT_BYTES * (self.growth.tensors + self.growth.nodes)
    }
}

impl Run {
    /// The table of sites, the fastest-growing first.
    pub fn rows(&self, measure: Measure) -> Vec<Row> {
        let (from, to) = match measure {
            Measure::RateAt(step) => (self.slope_start(step), step),
            Measure::Between(from, to) => (from, to),
        };
        let row = |key, members: Vec<SiteId>| {
            let counts = self.history.site_counts(&members, to);
            let growth = match measure {
                Measure::RateAt(_) => self.history.site_slopes(&members, from, to),
                Measure::Between(..) => change(self.history.site_counts(&members, from), counts),
            };
            Row { key, members, counts, growth }
        };

        let mut leaks: Vec<_> = self.leaks().collect();
        leaks.sort_by_key(|finding| (finding.status == Status::Stopped, finding.status == Status::Suspected));
        leaks.extend(&self.diagnosis.ignored);
        // A fix may stop the graphs of a line and leave its tensors growing. That is still one line, and so one row.
        let goes_on = |stopped: &Finding, other: &Finding| {
            stopped.status == Status::Stopped && other.status != Status::Stopped && stopped.is_at_line_of(other)
        };
        let heir = |stopped: &Finding| self.leaks().find(|other| goes_on(stopped, other)).map(|other| other.id);
        let mut rows = Vec::new();
        for finding in leaks.iter().filter(|finding| heir(finding).is_none()) {
            let merged = leaks.iter().filter(|stopped| heir(stopped) == Some(finding.id)).chain([finding]);
            let mut members = Vec::from_iter(merged.flat_map(|finding| finding.members.iter().copied()));
            members.sort_unstable();
            members.dedup();
            let mut row = row(RowKey::Finding(finding.id), members);
            if measure == Measure::RateAt(self.steps()) {
                row.growth = self.diagnosed_growth(finding).unwrap_or(row.growth);
            }
            rows.push(row);
        }

        let claimed: FxHashSet<_> = leaks.iter().flat_map(|finding| &finding.members).collect();
        for sites in self.places().values() {
            let members: Vec<_> = sites.iter().filter(|site| !claimed.contains(site)).copied().collect();
            if !members.is_empty() {
                rows.push(row(RowKey::Place(sites[0]), members));
            }
        }
        // Older tensors are counted as they are first used, which looks like growth but is none.
        let adopted = Row { growth: Growth::default(), ..row(RowKey::Adopted, vec![ADOPTED]) };
        rows.extend((adopted.counts != Counts::default()).then_some(adopted));

        let unsorted = if matches!(measure, Measure::RateAt(_)) { leaks.len() } else { 0 };
        let size = |row: &Row| (row.counts.bytes, row.counts.nodes);
        rows[unsorted..].sort_by(|a, b| b.total_growth().total_cmp(&a.total_growth()).then(size(b).cmp(&size(a))));
        rows
    }

    /// A finding's growth is the diagnosis's to give. The slope stands in only where that has no figure for now.
    fn diagnosed_growth(&self, finding: &Finding) -> Option<Growth> {
        match self.diagnosis.fixes.iter().rfind(|trial| trial.is_on() && trial.finding == Some(finding.id)) {
            Some(trial) => trial.growth_after,
            None if finding.until_step.is_some() => Some(Growth::default()),
            None => (finding.status != Status::Stopped).then_some(finding.growth_per_step),
        }
    }
}

fn change(before: Counts, after: Counts) -> Growth {
    let by = |before: u64, after: u64| after as f64 - before as f64;
    Growth {
        bytes: by(before.bytes, after.bytes),
        tensors: by(before.tensors, after.tensors),
        nodes: by(before.nodes, after.nodes),
    }
}
