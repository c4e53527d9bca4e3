//! Turns the lanes' runs into the table and the recommendation.

use leaktop_protocol::event::{Ending, Sample};
use leaktop_protocol::finding::{Finding, Growth, Outcome, Status, Trial, Verdict};
use leaktop_protocol::lane::LanePlan;
use leaktop_protocol::site::list_places;
use leaktop_protocol::text;

use super::sameness::{self, Fingerprint, Pairing, Sameness};
use super::table::{Comparison, Lane};
use crate::run::Run;

/// A fix helps if it leaves less than this share of the graph's growth.
const HELPFUL: f64 = 0.8;
/// Lanes whose growth differs by less than this share of the unfixed lane's are tied.
const TIE: f64 = 0.05;

/// Follows the lanes of one comparison. The first is the unfixed one.
#[derive(Debug)]
pub struct Comparer {
    plans: Vec<LanePlan>,
    /// One for each of the other lanes.
    pairings: Vec<Pairing>,
}

impl Comparer {
    pub fn new(plans: Vec<LanePlan>) -> Self {
        Self { pairings: plans.iter().skip(1).map(|_| Pairing::default()).collect(), plans }
    }

    pub fn observe(&mut self, lane: usize, sample: &Sample) {
        let fingerprint = Fingerprint::of(sample);
        match lane.checked_sub(1) {
            None => self.pairings.iter_mut().for_each(|pairing| pairing.push(true, fingerprint)),
            Some(index) => self.pairings[index].push(false, fingerprint),
        }
    }

    pub fn compare(&self, runs: &[Run]) -> Comparison {
        let Some((unfixed, fixed)) = runs.split_first() else { return Comparison::default() };
        let fixed_at = |run| [unfixed, run].into_iter().flat_map(applied).map(|trial| trial.step).min();
        let mut sameness = sameness::judge(&self.pairings.iter().zip(fixed.iter().map(fixed_at)).collect::<Vec<_>>());
        let is_repeatable = !sameness.contains(&Sameness::NotRepeatable);
        sameness.insert(0, if is_repeatable { Sameness::Same } else { Sameness::NotRepeatable });

        let rows = self.plans.iter().zip(runs).zip(sameness).map(|((plan, run), sameness)| row(plan, run, sameness));
        let mut lanes: Vec<_> = rows.collect();
        if is_repeatable {
            lanes[0].training = "baseline".to_owned();
        }
        let is_known = unfixed.end.is_some() || unfixed.diagnosis.verdict == Verdict::Leak;
        if !is_known || !fixed.iter().zip(&lanes[1..]).all(|(run, lane)| is_settled(run, lane)) {
            return Comparison { lanes, ..Comparison::default() };
        }
        let best_lane = best(runs, &lanes);
        let recommendation = match best_lane {
            Some(best) => recommend(unfixed, &runs[best], &lanes[best], is_repeatable),
            None => recommend_nothing(unfixed, fixed, &lanes[1..]),
        };
        Comparison { best: best_lane.map(|best| lanes[best].fix.clone()), best_lane, recommendation, lanes }
    }
}

/// The fixes that have been in force at some time.
fn applied(run: &Run) -> impl DoubleEndedIterator<Item = &Trial> {
    run.diagnosis.fixes.iter().filter(|trial| trial.until_step != Some(trial.step))
}

fn in_force(run: &Run) -> impl Iterator<Item = &Trial> {
    run.diagnosis.fixes.iter().filter(|trial| trial.is_on())
}

fn has_died(run: &Run) -> bool {
    run.end.as_ref().is_some_and(|end| end.ended.is_death())
}

/// The findings, and also the suspects if the run has filled its device, which is proof enough.
fn leaks(run: &Run) -> impl Iterator<Item = &Finding> {
    let is_full = run.has_died_of_memory();
    run.diagnosis.findings.iter().chain(run.diagnosis.suspects.iter().filter(move |_| is_full))
}

/// The lane's growth. What a fix leaves growing shows in its trial long before it becomes a finding, so both count.
fn growth(run: &Run) -> Option<Growth> {
    let diagnosis = &run.diagnosis;
    if diagnosis.verdict == Verdict::TooEarly {
        return leaks(run).next().map(|suspect| suspect.growth_per_step);
    }
    in_force(run).try_fold(diagnosis.growth_per_step, |most, trial| {
        let after = trial.growth_after?;
        Some(Growth {
            bytes: most.bytes.max(after.bytes),
            tensors: most.tensors.max(after.tensors),
            nodes: most.nodes.max(after.nodes),
        })
    })
}

fn is_settled(run: &Run, lane: &Lane) -> bool {
    let has_tried = !run.diagnosis.fixes.is_empty();
    let has_nothing_to_try = lane.fix == "auto"
        && run.diagnosis.verdict == Verdict::Leak
        && run.diagnosis.findings.iter().all(|finding| finding.fixes.is_empty());
    run.end.is_some() || (lane.growth_per_step.is_some() && (has_tried || has_nothing_to_try))
}

fn row(plan: &LanePlan, run: &Run, sameness: Sameness) -> Lane {
    let (same_training, first_different_step, training) = match sameness {
        Sameness::Same => (Some(true), None, "same".to_owned()),
        Sameness::DiffersFrom(step) => (Some(false), Some(step), format!("differs from step {}", text::count(step))),
        Sameness::NotRepeatable => (None, None, "not repeatable".to_owned()),
        Sameness::Unknown => (None, None, "unknown".to_owned()),
    };
    Lane {
        name: plan.name.clone(),
        fix: plan.fix.clone(),
        growth_per_step: growth(run),
        peak_bytes: run.peak_bytes(),
        true_peak_bytes: run.true_peak_bytes(),
        ms_per_step: run.ms_per_step(),
        same_training,
        first_different_step,
        training,
        result: result(run),
    }
}

/// Whether its fix is on, but has not been for long enough to tell what it does.
fn is_measuring(run: &Run) -> bool {
    !has_died(run) && in_force(run).next().is_some_and(|trial| trial.outcome == Outcome::TooEarly)
}

fn result(run: &Run) -> String {
    if let Some(end) = run.end.as_ref().filter(|_| has_died(run)) {
        return if run.has_died_of_memory() { Ending::OutOfMemory } else { end.ended }.title().to_lowercase();
    }
    let trial = in_force(run).next().or(run.diagnosis.fixes.last().filter(|last| last.outcome == Outcome::Refused));
    let words = match (trial, run.diagnosis.verdict) {
        _ if run.diagnosis.has_changed_training() => "changed training",
        _ if is_measuring(run) => "measuring",
        (Some(trial), _) if trial.outcome == Outcome::Refused => "refused",
        (Some(trial), _) if trial.outcome == Outcome::Stopped => {
            return format!("leak stopped at {}", text::count(trial.step));
        }
        (Some(trial), Verdict::Leak) if trial.outcome == Outcome::Reduced => "reduced",
        (Some(_), Verdict::Leak) => "no effect",
        (_, Verdict::Leak) => "leaking",
        (_, Verdict::Growing) => "growing",
        (_, Verdict::Healthy) => "healthy",
        (_, Verdict::TooEarly) if run.last.is_none() && run.end.is_none() => "waiting",
        (_, Verdict::TooEarly) => "too early",
    };
    words.to_owned()
}

/// The lane that leaves the least growth without harm. A tie goes to the fix that the diagnosis prefers.
fn best(runs: &[Run], lanes: &[Lane]) -> Option<usize> {
    let leak = leaks(&runs[0]).find(|finding| finding.kind.is_graph())?;
    // The user may have fixed the first lane by hand since.
    let before = lanes[0].growth_per_step.filter(|_| leak.status != Status::Stopped).unwrap_or(leak.growth_per_step);
    let share = |after: f64, before: f64| if before > 0.0 { (after / before / TIE).round() as u64 } else { 0 };
    let scored = runs.iter().zip(lanes).enumerate().skip(1).filter_map(|(index, (run, lane))| {
        let (trial, after) = (in_force(run).next()?, lane.growth_per_step?);
        let is_harmless = lane.same_training != Some(false) && !has_died(run) && !run.diagnosis.has_changed_training();
        let preference = leak.fixes.iter().position(|fix| *fix == trial.fix).unwrap_or(usize::MAX);
        let score = (share(after.nodes, before.nodes), share(after.bytes, before.bytes), preference, index);
        (is_harmless && after.nodes < before.nodes * HELPFUL).then_some(score)
    });
    scored.min().map(|(.., index)| index)
}

fn recommend(unfixed: &Run, run: &Run, lane: &Lane, is_repeatable: bool) -> String {
    let fixes: Vec<_> = in_force(run).map(|trial| format!("{} at {}", trial.fix, list_places(&trial.sites))).collect();
    let after = lane.growth_per_step.unwrap_or_default();
    let effect = match after {
        Growth { nodes: ..=0.0, bytes: ..=0.0, .. } => "it stops the leak".to_owned(),
        Growth { nodes: ..=0.0, .. } => format!("it stops the graph growing (tensors still add {})", after.brief()),
        _ => format!("it only slows the leak, to {}", after.brief()),
    };
    let training = match lane.same_training {
        Some(_) => "training is the same",
        None if is_repeatable => "nothing shows whether training is the same; record the loss as a scalar",
        None => "training is not repeatable even without a fix, so seed it to check that it stays the same",
    };
    let graphs = || leaks(unfixed).filter(|finding| finding.kind.is_graph());
    let is_aimed_at = |finding: &&Finding| {
        let own = run.diagnosis.findings.iter().find(|own| own.sites == finding.sites);
        own.is_none_or(|own| own.status == Status::Stopped)
    };
    let change = graphs().find(is_aimed_at).or(graphs().next()).map_or("", |finding| &finding.change);
    format!("Commit {}: {effect}, and {training}. {change}", fixes.join(" and "))
}

fn recommend_nothing(unfixed: &Run, fixed: &[Run], lanes: &[Lane]) -> String {
    let steps = text::counted(unfixed.steps(), "step");
    let Some(leak) = leaks(unfixed).next() else {
        return match unfixed.diagnosis.verdict {
            _ if has_died(unfixed) => {
                format!("The unfixed run died after {steps} with no leak found: nothing to fix.")
            }
            Verdict::Healthy => format!("The unfixed run does not leak in {steps}, so no fix is needed."),
            Verdict::Growing => {
                format!("The unfixed run grows, but {steps} have not shown a leak. Run it for longer.")
            }
            _ => format!("The unfixed run had {steps}, too few to tell whether it leaks. Run it for longer."),
        };
    };
    let why = |lane: &Lane| match lane.same_training {
        Some(false) => format!("{}: training {}", lane.name, lane.training),
        _ => format!("{}: {}", lane.name, lane.result),
    };
    let lead = match fixed.iter().any(is_measuring) {
        true => "The run was too short to measure the fixes",
        false => "No live fix helps",
    };
    let reasons: Vec<_> = lanes.iter().map(why).collect();
    format!("{lead} ({}). The leak is {} at {}. {}", reasons.join("; "), leak.kind, leak.places(), leak.change)
}
