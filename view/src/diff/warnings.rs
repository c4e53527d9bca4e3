//! What else differs between two runs, and so may explain a change that the code has not made.

use leaktop_protocol::event::Ending;
use leaktop_protocol::finding::Outcome;
use leaktop_protocol::site::list_places;
use leaktop_protocol::text::{bytes, count};

use super::stored::StoredRun;

/// Runs whose lengths differ by less than this factor count as equally long.
const LENGTH_FACTOR: u64 = 2;

/// Reads one setting of a run. `None` if its report does not say.
type Setting = fn(&StoredRun) -> Option<String>;

fn device_size(run: &StoredRun) -> Option<String> {
    let name = &run.peak.as_ref()?.device;
    run.last.as_ref()?.devices.iter().find(|device| device.name == *name)?.total.map(bytes)
}

fn or_none(words: impl Iterator<Item = String>) -> Option<String> {
    Some(Some(words.collect::<Vec<_>>().join(", ")).filter(|list| !list.is_empty()).unwrap_or("none".to_owned()))
}

const SETTINGS: [(&str, Setting); 8] = [
    ("the program", |run| Some(run.program.clone())),
    // Which rank has the highest peak is chance.
    ("the device", |run| Some(run.peak.as_ref()?.device.split(':').next()?.to_owned())),
    ("the size of the device", device_size),
    ("the version of torch", |run| run.torch.clone()),
    ("the number of processes", |run| Some(run.processes.len().max(1).to_string())),
    ("tracing, which adds to the step time,", |run| {
        run.traced_throughout.map(|is_held| if is_held { "every step" } else { "on demand" }.to_owned())
    }),
    ("the live fix", |run| {
        let applied = run.fixes.iter().filter(|trial| trial.outcome != Outcome::Refused);
        or_none(applied.map(|trial| format!("{} at {}", trial.fix, list_places(&trial.sites))))
    }),
    ("the growth that is ignored", |run| {
        or_none(run.ignored.iter().map(|it| it.holder.clone().unwrap_or_else(|| it.kind.to_string())))
    }),
];

fn of_one(run: &StoredRun) -> impl Iterator<Item = String> {
    let ending = match run.ended {
        None => Some("had not ended when it was written".to_owned()),
        Some(ended) => {
            let is_early = ended.is_death() || ended == Ending::Stopped;
            is_early.then(|| format!("ended as {ended}, so its peak may be short of a whole run's"))
        }
    };
    let peak =
        run.peak.is_none().then(|| "has no peak: it made no tensor, or a release before peaks wrote it".to_owned());
    ending.into_iter().chain(peak).map(|what| format!("{} {what}", run.name)).chain(run.damage.iter().cloned())
}

pub fn between(before: &StoredRun, after: &StoredRun) -> Vec<String> {
    let differs = |what: &str, old: String, new: String| format!("{what} differs: {old} before, {new} after");
    let settings = SETTINGS.into_iter().filter_map(|(what, read)| {
        let (old, new) = read(before).zip(read(after)).filter(|(old, new)| old != new)?;
        Some(differs(what, old, new))
    });
    let is_uneven = before.steps.max(after.steps) > LENGTH_FACTOR.saturating_mul(before.steps.min(after.steps));
    let length = is_uneven.then(|| differs("the number of steps", count(before.steps), count(after.steps)));
    settings.chain(length).chain(of_one(before)).chain(of_one(after)).collect()
}
