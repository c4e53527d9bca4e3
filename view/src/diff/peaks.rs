//! What has changed between two peaks, by role, line and module.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use leaktop_protocol::peak::{MOST_MODULES, MOST_PLACES, Peak, Role};
use leaktop_protocol::site::Place;
use serde::Serialize;

use super::matching::{SourceLine, match_lines};

/// Bytes before and after. `None` is a part that was too small for its report to list.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Bytes {
    pub before: Option<u64>,
    pub after: Option<u64>,
    /// If one side is unknown, the least that it can have changed by.
    pub change: i64,
}

#[derive(Debug, Serialize)]
pub struct RoleChange {
    pub role: Role,
    #[serde(flatten)]
    pub bytes: Bytes,
}

#[derive(Debug, Serialize)]
pub struct LineChange {
    /// Where it is in the later run, or was in the earlier one if it is gone.
    #[serde(flatten)]
    pub place: Place,
    pub text: Option<String>,
    /// Its number in the earlier run.
    pub line_before: Option<u32>,
    /// Whether the later run's peak has nothing from it, so that `place` is of the earlier source.
    pub is_gone: bool,
    #[serde(flatten)]
    pub bytes: Bytes,
}

#[derive(Debug, Serialize)]
pub struct ModuleChange {
    pub name: String,
    #[serde(flatten)]
    pub bytes: Bytes,
}

/// The parts that have changed, the one that gained most first.
#[derive(Debug, Default, Serialize)]
pub struct PeakChanges {
    pub roles: Vec<RoleChange>,
    pub lines: Vec<LineChange>,
    pub modules: Vec<ModuleChange>,
}

/// For each run, the most that a part can have had without being listed.
#[derive(Clone, Copy)]
struct Unlisted([u64; 2]);

impl Unlisted {
    fn of(lists: [Vec<u64>; 2], most: usize) -> Self {
        Self(lists.map(|sizes| sizes.iter().min().filter(|_| sizes.len() >= most).copied().unwrap_or(0)))
    }

    fn bytes(self, before: Option<u64>, after: Option<u64>) -> Bytes {
        let Self([most_before, most_after]) = self;
        let change = after.unwrap_or(most_after) as i64 - before.unwrap_or(most_before) as i64;
        let change = if before.is_none() {
            change.max(0)
        } else if after.is_none() {
            change.min(0)
        } else {
            change
        };
        let known = |bytes: Option<u64>, most| bytes.or((most == 0).then_some(0));
        Bytes { before: known(before, most_before), after: known(after, most_after), change }
    }
}

fn changed<T>(all: impl IntoIterator<Item = T>, bytes: impl Fn(&T) -> Bytes) -> Vec<T> {
    let mut changed: Vec<_> = all.into_iter().filter(|part| bytes(part).change != 0).collect();
    changed.sort_by_key(|part| Reverse(bytes(part).change));
    changed
}

impl PeakChanges {
    pub fn between(before: &Peak, after: &Peak) -> Self {
        let roles = before.roles.all().into_iter().zip(after.roles.all());
        let roles = roles
            .map(|((role, old), (_, new))| RoleChange { role, bytes: Unlisted([0; 2]).bytes(Some(old), Some(new)) });
        Self {
            roles: changed(roles, |role| role.bytes),
            lines: changed(lines(before, after), |line| line.bytes),
            modules: changed(modules(before, after), |module| module.bytes),
        }
    }
}

fn lines(before: &Peak, after: &Peak) -> Vec<LineChange> {
    let unlisted =
        Unlisted::of([before, after].map(|peak| peak.sites.iter().map(|it| it.bytes).collect()), MOST_PLACES);
    let [old_lines, new_lines] = [before, after].map(|peak| {
        Vec::from_iter(peak.sites.iter().map(|it| SourceLine { place: &it.place, text: it.text.as_deref() }))
    });
    let earlier = match_lines(&old_lines, &new_lines);
    let present =
        after.sites.iter().zip(&earlier).map(|(new, index)| (new, index.map(|it| &before.sites[it]), Some(new)));
    let gone = before.sites.iter().enumerate().filter(|(index, _)| !earlier.contains(&Some(*index)));
    let all = present.chain(gone.map(|(_, old)| (old, Some(old), None)));
    all.map(|(shown, old, new)| LineChange {
        place: shown.place.clone(),
        text: shown.text.clone(),
        line_before: old.and_then(|old| old.place.line),
        is_gone: new.is_none(),
        bytes: unlisted.bytes(old.map(|old| old.bytes), new.map(|new| new.bytes)),
    })
    .collect()
}

fn modules(before: &Peak, after: &Peak) -> Vec<ModuleChange> {
    let sizes = [before, after].map(|peak| peak.modules.iter().map(|it| it.bytes).collect());
    let (unlisted, mut all) = (Unlisted::of(sizes, MOST_MODULES), BTreeMap::<_, [Option<u64>; 2]>::new());
    for (side, peak) in [before, after].into_iter().enumerate() {
        peak.modules.iter().for_each(|module| all.entry(&module.name).or_default()[side] = Some(module.bytes));
    }
    let all = Vec::from_iter(all.into_iter().map(|(name, [old, new])| (name, unlisted.bytes(old, new))));
    // A module whose whole change is that of one inside it would only repeat that one's row.
    let is_inside = |inner: &str, outer: &str| inner.strip_prefix(outer).is_some_and(|rest| rest.starts_with('.'));
    let has_own = |(outer, own): &&(&String, Bytes)| {
        !all.iter().any(|(inner, it)| it.change == own.change && is_inside(inner, outer))
    };
    all.iter().filter(has_own).map(|&(name, bytes)| ModuleChange { name: name.clone(), bytes }).collect()
}
