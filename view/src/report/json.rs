//! The JSON report. Its keys are a promise, so they are spelled out here rather than borrowed from the events.

use std::collections::BTreeMap;

use leaktop_protocol::command::FixKind;
use leaktop_protocol::event::{DeviceSample, End, Ending, Sample, Tracing};
use leaktop_protocol::finding::{
    Edit, Excerpt, Finding, Forecast, Growth, Kind, Note, Status, Trial, Verdict, Withdrawal,
};
use leaktop_protocol::job::{Job, Role};
use leaktop_protocol::peak::{Oom, Peak};
use leaktop_protocol::site::Place;
use serde::Serialize;

use super::merge::{is_same_trial, is_same_withdrawal, merge, merge_findings};
use super::words::finding_line;
use crate::board::Board;
use crate::comparison::Lane;
use crate::run::Run;

/// Keys and values may be added within a format.
pub(crate) const FORMAT: u64 = 1;

#[derive(Serialize)]
struct Report<'a, Body> {
    format: u64,
    program: &'a str,
    #[serde(flatten)]
    body: Body,
}

#[derive(Serialize)]
struct Compared<'a> {
    best: Option<&'a str>,
    recommendation: &'a str,
    verdict: Verdict,
    lanes: Vec<LaneEntry<'a>>,
}

#[derive(Serialize)]
struct LaneEntry<'a> {
    #[serde(flatten)]
    row: &'a Lane,
    #[serde(flatten)]
    state: State<'a>,
    findings: Vec<Ranked<FindingEntry<'a>>>,
    fixes: &'a [Trial],
}

#[derive(Serialize)]
struct Watched<'a> {
    #[serde(flatten)]
    state: State<'a>,
    ms_per_step: Option<f64>,
    torch: Option<&'a str>,
    traced_throughout: Option<bool>,
    findings: Vec<Ranked<FindingEntry<'a>>>,
    suspects: Vec<Ranked<FindingEntry<'a>>>,
    ignored: Vec<Ranked<FindingEntry<'a>>>,
    withdrawn: Vec<Ranked<WithdrawalEntry<'a>>>,
    notes: Vec<Ranked<&'a Note>>,
    fixes: Vec<Ranked<&'a Trial>>,
    warnings: Vec<&'a String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    processes: Vec<Process<'a>>,
}

#[derive(Serialize)]
struct Process<'a> {
    name: &'a str,
    rank: Option<u32>,
    #[serde(flatten)]
    state: State<'a>,
}

#[derive(Serialize)]
struct State<'a> {
    steps: u64,
    verdict: Verdict,
    training_changed: bool,
    ended: Option<Ending>,
    reason: Option<&'a str>,
    full_in: Option<&'a Forecast>,
    dropped_samples: u64,
    last: Option<Last<'a>>,
    peak: Option<&'a Peak>,
    oom: Option<&'a Oom>,
    job: Option<Job>,
}

impl<'a> State<'a> {
    fn of(run: &'a Run, end: Option<&'a End>) -> Self {
        Self {
            steps: run.steps(),
            verdict: run.diagnosis.verdict,
            training_changed: run.diagnosis.has_changed_training(),
            ended: end.map(|end| end.ended),
            reason: end.and_then(|end| end.reason.as_deref()),
            full_in: run.diagnosis.full_in.as_ref(),
            dropped_samples: run.last.as_ref().map_or(0, |last| last.dropped),
            last: Last::of(run),
            peak: run.peak.as_ref(),
            oom: run.oom(),
            job: run.largest_job.clone(),
        }
    }

    fn of_all(board: &'a Board, unstarted: &'a Run) -> Self {
        let fullest = board.peak_run().unwrap_or(unstarted);
        let leading = Self::of(board.leading_run().unwrap_or(unstarted), gravest_end(&board.in_order()));
        let training_changed = board.harmful_fixes().next().is_some();
        Self { training_changed, peak: fullest.peak.as_ref(), oom: fullest.oom(), job: board.job(), ..leading }
    }
}

#[derive(Serialize)]
struct Last<'a> {
    step: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    counted_step: Option<u64>,
    tensors: u64,
    bytes: u64,
    nodes: u64,
    backward_nodes: u64,
    rss: Option<u64>,
    scalars: &'a BTreeMap<String, Option<f64>>,
    devices: &'a [DeviceSample],
}

impl<'a> Last<'a> {
    fn of(run: &'a Run) -> Option<Self> {
        let Sample { step, tensors, bytes, nodes, backward_nodes, rss, ref scalars, ref devices, tracing, .. } =
            *run.last.as_ref()?;
        let counted_step = tracing.map(|_| run.counted_step);
        Some(Self { step, counted_step, tensors, bytes, nodes, backward_nodes, rss, scalars, devices })
    }
}

#[derive(Serialize)]
struct FindingEntry<'a> {
    kind: Kind,
    status: Status,
    process: Role,
    sites: &'a [Place],
    source: &'a [Excerpt],
    holder: Option<&'a str>,
    growth_per_step: Growth,
    per_pass: bool,
    since_step: u64,
    until_step: Option<u64>,
    period: Option<u64>,
    confirmed_step: Option<u64>,
    fixes: &'a [FixKind],
    advice: String,
    edit: Option<&'a Edit>,
    evidence: &'a [String],
}

impl<'a> FindingEntry<'a> {
    fn of(finding: &'a Finding) -> Self {
        Self {
            kind: finding.kind,
            status: finding.status,
            process: finding.process,
            sites: &finding.sites,
            source: &finding.source,
            holder: finding.holder.as_deref(),
            growth_per_step: finding.growth_per_step,
            per_pass: finding.per_pass,
            since_step: finding.since_step,
            until_step: finding.until_step,
            period: Some(finding.period).filter(|&period| period > 0),
            confirmed_step: finding.confirmed_step,
            fixes: &finding.fixes,
            advice: finding.advice(),
            edit: finding.edit.as_ref(),
            evidence: &finding.evidence,
        }
    }
}

#[derive(Serialize)]
struct WithdrawalEntry<'a> {
    #[serde(flatten)]
    finding: FindingEntry<'a>,
    withdrawn_step: u64,
    reason: &'a str,
}

#[derive(Serialize)]
struct Ranked<T> {
    #[serde(flatten)]
    entry: T,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ranks: Vec<u32>,
}

fn ranked<T>((entry, owners): (T, Vec<&Run>)) -> Ranked<T> {
    let mut ranks: Vec<_> = owners.into_iter().filter_map(Run::rank).collect();
    ranks.dedup();
    Ranked { entry, ranks }
}

fn findings<'a>(runs: &[&'a Run], list: impl Fn(&'a Run) -> &'a [Finding] + Copy) -> Vec<Ranked<FindingEntry<'a>>> {
    let merged = merge_findings(runs, list).into_iter();
    merged.map(|(finding, owners)| ranked((FindingEntry::of(finding), owners))).collect()
}

fn withdrawals<'a>(runs: &[&'a Run]) -> Vec<Ranked<WithdrawalEntry<'a>>> {
    let entry = |Withdrawal { finding, step, reason }: &'a Withdrawal| WithdrawalEntry {
        finding: FindingEntry::of(finding),
        withdrawn_step: *step,
        reason,
    };
    let merged = merge(runs, |run| &run.diagnosis.withdrawn, is_same_withdrawal).into_iter();
    merged.map(|(withdrawal, owners)| ranked((entry(withdrawal), owners))).collect()
}

/// When one rank dies, its launcher kills the others. The ending that says most is the cause.
fn gravest_end<'a>(runs: &[&'a Run]) -> Option<&'a End> {
    let gravity = |end: &&End| {
        let order = [Ending::Finished, Ending::Stopped, Ending::Killed, Ending::Failed, Ending::OutOfMemory];
        order.iter().position(|&ending| ending == end.ended)
    };
    let ends: Option<Vec<_>> = runs.iter().map(|run| run.end.as_ref()).collect();
    ends?.into_iter().rev().max_by_key(gravity)
}

/// The report on a board, indented and with a line end.
pub fn json(board: &Board) -> String {
    let (program, runs, unstarted) = (board.title.as_str(), board.in_order(), Run::default());
    let text = if let Some(comparison) = &board.comparison {
        let lanes = comparison.lanes.iter().zip(&board.runs).map(|(row, run)| LaneEntry {
            row,
            state: State::of(run, run.end.as_ref()),
            findings: findings(&[run], |run| &run.diagnosis.findings),
            fixes: &run.diagnosis.fixes,
        });
        let (best, recommendation) = (comparison.best.as_deref(), &comparison.recommendation);
        let body = Compared { best, recommendation, verdict: board.verdict(), lanes: lanes.collect() };
        serde_json::to_string_pretty(&Report { format: FORMAT, program, body })
    } else {
        let several = runs.iter().filter(|_| runs.len() > 1);
        let leading = board.leading_run().unwrap_or(&unstarted);
        let body = Watched {
            state: State::of_all(board, &unstarted),
            ms_per_step: leading.ms_per_step(),
            torch: leading.start.as_ref().map(|start| start.torch.as_str()).filter(|torch| !torch.is_empty()),
            traced_throughout: leading.last.as_ref().map(|last| matches!(last.tracing, None | Some(Tracing::Held))),
            findings: findings(&runs, |run| &run.diagnosis.findings),
            suspects: findings(&runs, |run| &run.diagnosis.suspects),
            ignored: findings(&runs, |run| &run.diagnosis.ignored),
            withdrawn: withdrawals(&runs),
            notes: merge(&runs, |run| &run.diagnosis.notes, Note::eq).into_iter().map(ranked).collect(),
            fixes: merge(&runs, |run| &run.diagnosis.fixes, is_same_trial).into_iter().map(ranked).collect(),
            warnings: merge(&runs, |run| &run.warnings, String::eq).into_iter().map(|(text, _)| text).collect(),
            processes: several
                .map(|run| Process { name: &run.name, rank: run.rank(), state: State::of(run, run.end.as_ref()) })
                .collect(),
        };
        serde_json::to_string_pretty(&Report { format: FORMAT, program, body })
    };
    text.expect("every key of a report is a string") + "\n"
}

/// One finding as the report has it, with its program and its step, on one line.
pub fn finding_json(program: &str, run: &Run, finding: &Finding) -> String {
    #[derive(Serialize)]
    struct Alert<'a> {
        program: &'a str,
        rank: Option<u32>,
        step: u64,
        summary: String,
        full_in: Option<&'a Forecast>,
        #[serde(flatten)]
        finding: FindingEntry<'a>,
    }
    let (rank, step, full_in) = (run.rank(), run.diagnosis.step, run.diagnosis.full_in.as_ref());
    let alert =
        Alert { program, rank, step, summary: finding_line(finding), full_in, finding: FindingEntry::of(finding) };
    serde_json::to_string(&alert).expect("every key of a finding is a string") + "\n"
}
