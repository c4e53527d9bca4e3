//! The leaks that came and went between two runs.

use leaktop_protocol::finding::{Finding, Growth, Kind, Status, Verdict};
use leaktop_protocol::site::Place;
use serde::Serialize;

use super::matching::SourceLine;
use super::stored::StoredRun;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    New,
    Stays,
    Gone,
    /// The later run does not have it, but was too short to show that.
    NotSeen,
}

#[derive(Debug, Serialize)]
pub struct LeakChange {
    pub fate: Fate,
    /// A suspect is not.
    pub is_confirmed: bool,
    pub kind: Kind,
    pub sites: Vec<Place>,
    pub holder: Option<String>,
    pub text: Option<String>,
    pub growth_per_step: Growth,
    #[serde(skip)]
    pub summary: String,
}

fn first_line(finding: &Finding) -> Option<SourceLine<'_>> {
    let place = finding.sites.first()?;
    let excerpt = finding.source.iter().find(|it| (Some(&it.file), Some(it.line)) == (place.file.as_ref(), place.line));
    Some(SourceLine { place, text: excerpt.map(|excerpt| excerpt.text.as_str()) })
}

/// In doubt they differ, so that a new leak never passes for an old one.
fn is_same(old: &Finding, new: &Finding) -> bool {
    let is_same_line = match (first_line(old), first_line(new)) {
        (Some(old), Some(new)) if old.text.is_some() && new.text.is_some() => old.has_same_text(&new),
        (Some(old), Some(new)) => old.place.to_string() == new.place.to_string(),
        (None, None) => old.holder == new.holder,
        _ => false,
    };
    (old.kind, old.process) == (new.kind, new.process) && is_same_line
}

fn is_confirmed(finding: &Finding) -> bool {
    finding.status != Status::Suspected
}

fn change(finding: &Finding, fate: Fate) -> LeakChange {
    LeakChange {
        fate,
        is_confirmed: is_confirmed(finding),
        kind: finding.kind,
        sites: finding.sites.clone(),
        holder: finding.holder.clone(),
        text: first_line(finding).and_then(|line| line.text).map(str::to_owned),
        growth_per_step: finding.growth_per_step,
        summary: format!("{} at {}, {}", finding.title(), finding.places(), finding.rate()),
    }
}

/// The new ones first. A suspect that has become a leak is new.
pub fn between(before: &StoredRun, after: &StoredRun) -> Vec<LeakChange> {
    let mut earlier: Vec<_> = before.findings.iter().chain(&before.suspects).collect();
    let mut all = Vec::new();
    for new in after.findings.iter().chain(&after.suspects) {
        let old = earlier.iter().position(|old| is_same(old, new)).map(|index| earlier.remove(index));
        let stays = old.is_some_and(|old| is_confirmed(old) || !is_confirmed(new));
        all.push(change(new, if stays { Fate::Stays } else { Fate::New }));
    }
    // Growth that has only been marked as intended is still there.
    earlier.retain(|old| !after.ignored.iter().any(|new| is_same(old, new)));
    let is_shown =
        |old: &Finding| after.verdict != Verdict::TooEarly && old.confirmed_step.unwrap_or(before.steps) <= after.steps;
    all.extend(earlier.into_iter().map(|old| change(old, if is_shown(old) { Fate::Gone } else { Fate::NotSeen })));
    all.sort_by_key(|leak| leak.fate);
    all
}
