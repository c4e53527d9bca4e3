//! A board in plain lines, for the log and the text report. No line holds a control character.

use leaktop_protocol::event::{Language, Sample};
use leaktop_protocol::finding::{Diagnosis, Edit, Finding, Note, Status, Trial, Withdrawal};
use leaktop_protocol::site::{Line, list_places};
use leaktop_protocol::text::{self, printable};

use super::merge::{is_same_trial, is_same_withdrawal, merge, merge_findings};
use super::peak_words::peak_lines;
use crate::board::Board;
use crate::comparison::{Comparison, Lane};
use crate::run::Run;
use crate::unit::Unit;

/// A line of progress shows this many scalars, the loss first.
const MOST_SCALARS: usize = 3;

/// `graph-retained at validate train.rs:88: +2.1 MiB, +5 nodes per step since step 3`.
pub fn finding_line(finding: &Finding) -> String {
    format!("{} at {}: {} {}", finding.title(), finding.places(), finding.growth(), finding.since())
}

/// The line that cures a finding, before and after.
pub fn edit_lines(finding: &Finding) -> Vec<String> {
    let Some(Edit { file, line, before, after }) = finding.edit.clone() else { return Vec::new() };
    let place = Line { file, line }.to_string();
    vec![format!("{place} - {before}"), format!("{:width$} + {after}", "", width = place.chars().count())]
}

/// `tensor-retained at train.py:37 (buffer): +4 KiB per step since step 3`.
pub fn intended_line(finding: &Finding) -> String {
    let holder = finding.holder.as_ref().map_or(String::new(), |holder| format!(" ({holder})"));
    format!("{} at {}{holder}: {} {}", finding.title(), finding.places(), finding.growth(), finding.since())
}

/// `tensor-retained at train.py:37 was withdrawn at step 300: its memory was given back`.
pub fn withdrawal_line(Withdrawal { finding, step, reason }: &Withdrawal) -> String {
    format!("{} at {} was withdrawn at step {}: {reason}", finding.title(), finding.places(), text::count(*step))
}

/// `detach at validate is on from step 181`.
pub fn fix_on_line(trial: &Trial) -> String {
    format!("{} at {} is on {}", trial.fix, list_places(&trial.sites), trial.steps())
}

/// `detach at validate, from step 181: stopped, +2.1 MiB/step → +10 KiB/step, reclaimed 378 MiB`.
pub fn trial_line(diagnosis: &Diagnosis, trial: &Trial) -> String {
    let results = [Some(trial.outcome.to_string()), diagnosis.growth_change(trial), trial.reclaimed()];
    let results = results.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let reason = trial.reason.as_ref().map_or(String::new(), |reason| format!(" ({reason})"));
    format!("{} at {}, {}: {results}{reason}", trial.fix, list_places(&trial.sites), trial.steps())
}

/// `1,284 tensors, 871 MiB, 2,069 nodes, 38 ms/step, loss 0.231`.
pub fn figures(run: &Run, sample: &Sample) -> String {
    let mut parts =
        vec![text::counted(sample.tensors, "tensor"), text::bytes(sample.bytes), text::counted(sample.nodes, "node")];
    if !sample.is_counted() {
        let live = sample
            .devices
            .iter()
            .filter_map(|device| Some(format!("{} {}", device.name, text::bytes(device.requested?))));
        let rss = sample.rss.map(|rss| format!("RSS {}", text::bytes(rss)));
        parts = [format!("counts {}", text::NOT_TAKEN)].into_iter().chain(live).chain(rss).collect();
    }
    parts.extend(run.ms_per_step().map(|ms| format!("{}/step", Unit::Millis.value(ms))));
    let mut scalars: Vec<_> = sample.scalars.iter().collect();
    scalars.sort_by_key(|(name, _)| *name != "loss");
    parts.extend(scalars.into_iter().take(MOST_SCALARS).map(|(name, value)| match value {
        Some(value) => format!("{name} {}", Unit::Scalar.value(*value)),
        None => format!("{name} not finite"),
    }));
    parts.extend((sample.dropped > 0).then(|| format!("{} dropped", text::counted(sample.dropped, "sample"))));
    parts.join(", ")
}

/// `finished after 400 steps`, and why.
pub fn ending(run: &Run) -> String {
    let steps = text::counted(run.steps(), "step");
    let Some(end) = &run.end else { return format!("still running after {steps}") };
    let reason = end.reason.as_ref().map_or(String::new(), |reason| format!(": {reason}"));
    format!("{} after {steps}{reason}", end.ended.title().to_lowercase())
}

fn finding_lines(run: &Run, finding: &Finding, owners: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for excerpt in &finding.source {
        lines.push(format!("{} | {}", Line { file: excerpt.file.clone(), line: excerpt.line }, excerpt.text));
    }
    lines.extend(finding.holder.iter().map(|holder| format!("holder: {holder}")));
    lines.push(finding.explanation.clone());
    lines.extend(finding.evidence.iter().map(|line| format!("- {line}")));
    lines.push(format!("change: {}", finding.change));
    lines.extend(edit_lines(finding).iter().map(|line| format!("  {line}")));
    lines.push(format!("live fix: {}", run.open_fixes_in_words(finding)));
    // The verdict `growing` means something else.
    let status = if finding.status == Status::Growing { "confirmed".to_owned() } else { finding.status.to_string() };
    let heading = format!("{owners}{} ({})", finding_line(finding), status);
    [String::new(), heading].into_iter().chain(lines.iter().map(|line| format!("  {line}"))).collect()
}

fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<_> = [headings.map(str::to_owned)].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(60) + 2;
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{:width$}", format!("{cell}  ")));
        cells.collect::<String>().trim_end().to_owned()
    };
    [String::new()].into_iter().chain(rows.iter().map(line)).collect()
}

fn section(heading: &str, entries: impl Iterator<Item = String>) -> Vec<String> {
    let entries: Vec<_> = entries.map(|entry| format!("  {entry}")).collect();
    if entries.is_empty() { entries } else { [vec![String::new(), heading.to_owned()], entries].concat() }
}

fn owners(board: &Board, runs: &[&Run]) -> String {
    match runs.len() {
        _ if board.runs.len() == 1 => String::new(),
        count if count == board.runs.len() => "all: ".to_owned(),
        _ => runs.iter().map(|run| run.name.as_str()).collect::<Vec<_>>().join(", ") + ": ",
    }
}

fn printed(lines: Vec<String>) -> Vec<String> {
    lines.iter().map(|line| printable(line).into_owned()).collect()
}

/// The closing summary: the verdict first, then how the job ended, its peak, the findings and the fixes tried.
pub fn summary(board: &Board) -> Vec<String> {
    let runs = board.in_order();
    let whose = |runs: &[&Run]| owners(board, runs);
    let mut lines = vec![format!("{}: {}", board.title, board.headline().0)];
    lines.extend(runs.iter().map(|run| format!("  {}{}", whose(&[run]), ending(run))));
    match (&board.comparison, runs.as_slice()) {
        (Some(comparison), _) => lines.extend(table(Comparison::HEADINGS, comparison.lanes.iter().map(Lane::cells))),
        (None, [run @ Run { last: Some(last), .. }]) => {
            lines.push(format!("  {}", figures(run, last)));
            lines.extend(last.memory_sums().iter().map(|(memory, sum)| format!("  {memory}: {sum}")));
        }
        (None, [] | [_]) => {}
        (None, _) => lines.extend(table(Run::RANK_HEADINGS, runs.iter().map(|run| run.rank_cells()))),
    }
    lines.extend(
        board.job().and_then(|job| job.sum_in_words()).map(|sum| format!("  peak host memory, all processes: {sum}")),
    );
    if let Some(run) = board.peak_run() {
        lines.extend(peak_lines(run, &whose(&[run])));
    }
    // Every lane has the same leak until its fix is on.
    let diagnosed = if board.comparison.is_some() { &runs[..runs.len().min(1)] } else { &runs };
    let findings = merge_findings(diagnosed, |run| &run.diagnosis.findings);
    for (finding, runs) in findings.into_iter().chain(merge_findings(diagnosed, |run| &run.diagnosis.suspects)) {
        lines.extend(finding_lines(runs[0], finding, &whose(&runs)));
    }
    let intended = merge_findings(diagnosed, |run| &run.diagnosis.ignored).into_iter();
    lines.extend(section("intended growth", intended.map(|(finding, runs)| whose(&runs) + &intended_line(finding))));
    let withdrawn = merge(diagnosed, |run| &run.diagnosis.withdrawn, is_same_withdrawal).into_iter();
    lines.extend(section("withdrawn", withdrawn.map(|(withdrawal, runs)| whose(&runs) + &withdrawal_line(withdrawal))));
    let notes = merge(diagnosed, |run| &run.diagnosis.notes, Note::eq).into_iter().filter(|(note, _)| !note.is_minor);
    lines.extend(section("notes", notes.map(|(note, runs)| format!("{}{}: {}", whose(&runs), note.kind, note.text))));
    let trials = merge(&runs, |run| &run.diagnosis.fixes, is_same_trial).into_iter();
    lines.extend(section(
        "fixes tried",
        trials.map(|(trial, runs)| whose(&runs) + &trial_line(&runs[0].diagnosis, trial)),
    ));
    let advice = board.comparison.iter().map(|comparison| comparison.recommendation.clone());
    lines.extend(section("recommendation", advice.filter(|advice| !advice.is_empty())));
    printed(lines)
}

/// The text report: the summary, the warnings, and the versions that a bug report needs.
pub fn report(board: &Board) -> String {
    let warnings = merge(&board.in_order(), |run| &run.warnings, String::eq).into_iter();
    let mut lines = section("warnings", warnings.map(|(text, runs)| owners(board, &runs) + text));
    let torch = board.leading_run().and_then(|run| run.start.as_ref()).map(|start| match start.language {
        Language::Rust => format!(", libtorch {} through tch", start.torch),
        Language::Python => format!(", PyTorch {}", start.torch),
    });
    lines.extend([String::new(), format!("leaktop {}{}", env!("CARGO_PKG_VERSION"), torch.unwrap_or_default())]);
    [summary(board), printed(lines)].concat().join("\n") + "\n"
}
