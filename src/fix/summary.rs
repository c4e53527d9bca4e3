//! The evidence for a patch, and the reasons for what it leaves uncured.

use leaktop_protocol::finding::{Finding, Verdict};
use leaktop_protocol::text::{UNKNOWN, bytes, counted};
use leaktop_view::report::words::{ending, finding_line};
use leaktop_view::run::Run;

use super::attempt::{Attempt, Extent};
use super::growth::{is_same_leak, total};
use super::proof::{Objection, Repeatability};
use super::search::{Remainder, Search};

pub fn summary(search: &Search) -> Vec<String> {
    let Search { runner, original, current, kept, .. } = search;
    let proof = match search.repeatability.as_deref() {
        Some(Repeatability::Exact(..)) => "proven by a rerun",
        _ => "NOT PROVEN",
    };
    let outcome = match current.board.verdict() {
        _ if !kept.is_empty() => format!("a patch of {}, {proof}", counted(kept.len() as u64, "edit")),
        _ if runner.is_interrupted() => "interrupted, with no patch so far".to_owned(),
        Verdict::Healthy if current.extent != Extent::OutOfMemory => "healthy, so there is nothing to patch".to_owned(),
        Verdict::TooEarly if current.extent != Extent::OutOfMemory => {
            format!("{} cannot show whether it leaks; a steady leak needs about 60", counted(current.steps(), "step"))
        }
        _ => "no patch".to_owned(),
    };
    let mut lines = vec![format!("leaktop: {}: {outcome}", runner.program.title)];
    if !kept.is_empty() {
        lines.extend(kept.iter().map(|edit| format!("  {edit}")));
        lines.extend([
            String::new(),
            format!("  before: {}", state(original)),
            format!("  after:  {}", state(current)),
        ]);
        lines.extend(
            search.repeatability.iter().flat_map(|it| evidence(it, original, current)).map(|it| format!("  {it}")),
        );
    }
    let mut listed: Vec<&Finding> = Vec::new();
    for (run, finding) in current.leaks() {
        if !listed.iter().any(|known| is_same_leak(known, finding)) {
            let remainder = search.remainders.iter().find(|it| is_same_leak(&it.finding, finding));
            lines.extend([String::new(), format!("not cured: {}", finding_line(finding))]);
            lines.extend(uncured(run, finding, remainder).into_iter().map(|line| format!("  {line}")));
            listed.push(finding);
        }
    }
    let deaths = current.board.runs.iter().filter(|run| run.has_died_of_memory());
    lines.extend(deaths.take(1).flat_map(|run| [String::new(), ending(run)]));
    lines
}

/// `leak, +2.1 MiB/step, peak 840 MiB, ran to its end in 400 steps`.
fn state(attempt: &Attempt) -> String {
    let growth = if attempt.leaks().is_empty() { "nothing grows".to_owned() } else { total(attempt).brief() };
    let (peak, steps) =
        (attempt.board.true_peak_bytes().map_or(UNKNOWN.to_owned(), bytes), counted(attempt.steps(), "step"));
    let extent = match attempt.extent {
        Extent::Finished => format!("ran to its end in {steps}"),
        Extent::OutOfMemory => format!("ran out of memory after {steps}"),
        _ => format!("was stopped after {steps}"),
    };
    format!("{}, {growth}, peak {peak}, {extent}", attempt.board.verdict())
}

fn evidence(repeatability: &Repeatability, original: &Attempt, patched: &Attempt) -> Vec<String> {
    let (noise, files) = match repeatability {
        Repeatability::Exact(noise, files) => (noise, files),
        Repeatability::Lacking(why) => {
            return vec![
                format!("no proof: {why}"),
                "the run saw no backward use the history that is dropped, and backward ran as many nodes as before"
                    .to_owned(),
                "a proof needs runs that repeat: seed every generator, and on a GPU call torch.use_deterministic_algorithms(True)"
                    .to_owned(),
            ];
        }
    };
    let parameters = match original.training.overlaps(&patched.training) {
        true => format!("the same to the bit, over {}", counted(original.training.trained_steps(), "training step")),
        false => "not compared, since none were seen to be trained".to_owned(),
    };
    let output = match noise.is_empty() {
        _ if original.stdout.is_empty() => "none to compare",
        true => "the same to the bit",
        false => "the same, except for numbers that also differ between two unpatched runs, as timings do",
    };
    let mut lines = vec![format!("parameters: {parameters}"), format!("output: {output}")];
    if original.extent != Extent::Finished {
        lines.push(format!("what the program does after step {} was not compared", original.steps()));
    } else if !files.is_empty() {
        lines.push(format!(
            "files: no change to the {} that the program writes identically in every run",
            counted(files.len() as u64, "file")
        ));
    }
    lines
}

fn uncured(run: &Run, finding: &Finding, remainder: Option<&Remainder>) -> Vec<String> {
    let mut lines = Vec::from_iter(finding.holder.iter().map(|holder| format!("holder: {holder}")));
    match remainder {
        None => lines.push("the search was interrupted before it reached this leak".to_owned()),
        Some(Remainder { rejections, untried: 0, .. }) if rejections.is_empty() => {
            lines.push(
                "no edit was tried: leaktop knows none for this that keeps all the data which the program could read"
                    .to_owned(),
            );
        }
        Some(Remainder { rejections, untried, .. }) => {
            lines.extend(rejections.iter().map(|it| format!("tried {}, but {}", it.title, it.objection)));
            lines.extend((*untried > 0).then(|| {
                format!(
                    "not tried: {}, because there were too many or they need a proof",
                    counted(*untried as u64, "edit")
                )
            }));
            if let Some(best) = rejections.iter().find(|it| !it.preview.is_empty()) {
                lines.push(
                    "if that output may change, this edit cures the leak and leaves training the same:".to_owned(),
                );
                lines.extend(best.preview.iter().map(|line| format!("  {line}")));
            }
        }
    }
    let mut objections = remainder.iter().flat_map(|it| &it.rejections).map(|it| &it.objection);
    // The run's own advice could not know what a later step would need.
    let is_needed = finding.kind.is_graph() && objections.any(|it| matches!(it, Objection::ChangesParameters(_)));
    let change = if is_needed {
        "Training uses this history, so cutting it changes the results. If that is acceptable, detach it after each backward."
    } else {
        &finding.change
    };
    lines.push(format!("change: {change}"));
    lines.extend(bug_report(run, finding));
    lines
}

/// What the maintainers of a library need, if it is the library that makes what piles up.
fn bug_report(run: &Run, finding: &Finding) -> Vec<String> {
    let is_its = |site: &&leaktop_protocol::site::Site| {
        finding.members.contains(&site.id) && finding.sites.iter().any(|place| place.covers(site))
    };
    let of_sites = || run.sites.values().filter(is_its).find_map(|site| site.library.clone());
    let Some(line) = finding.sites.iter().find_map(|place| place.library.clone()).or_else(of_sites) else {
        return Vec::new();
    };
    let within_package = line.file.rsplit_once("-packages/").map_or(&*line.file, |(_, rest)| rest);
    let text = finding.source.iter().find(|it| it.file == line.file && it.line == line.line).map_or("", |it| &it.text);
    let torch = run.start.as_ref().map_or(UNKNOWN, |start| &start.torch);
    let facts = [
        format!("{within_package}:{}: {text}", line.line),
        format!("{}, {}, held by {}", finding.title(), finding.growth(), finding.holder.as_deref().unwrap_or(UNKNOWN)),
    ];
    let facts = facts
        .into_iter()
        .chain(finding.evidence.iter().cloned())
        .chain([format!("torch {torch}, leaktop {}", env!("CARGO_PKG_VERSION"))]);
    let heading = "it is made in an installed library, which leaktop does not edit. For a bug report:".to_owned();
    [heading].into_iter().chain(facts.map(|fact| format!("  {fact}"))).collect()
}
