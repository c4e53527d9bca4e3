//! The part of the page that is about one run.

use leaktop_protocol::finding::{Finding, Trial};
use leaktop_protocol::site::list_places;
use leaktop_protocol::text::UNKNOWN;
use leaktop_protocol::text::{bytes, count, counted, printable};
use maud::{Markup, html};

use super::chart;
use super::markup::{alert, class, prose, table};
use crate::plot::Window;
use crate::run::Run;
use crate::site_rows::{ADOPTION, Measure, Row};
use crate::unit::Unit;

const MOST_SITES: usize = 20;

pub(super) fn section(run: &Run) -> Markup {
    let diagnosis = &run.diagnosis;
    let rows = run.rows(Measure::RateAt(run.steps()));
    html! {
        p.faint { (printable(&facts(run).join(" · "))) }
        @if let Some(end) = &run.end {
            @if let Some(reason) = &end.reason { (alert(&end.ended.title(), reason)) }
        }
        @for warning in &run.warnings { (alert("Warning", warning)) }
        @for leak in run.leaks() { (finding(leak)) }
        @if let Some(sample) = &run.last {
            h2 { "Charts" }
            div.charts {
                @for plot in run.plots() { (chart::figure(&[(run, &plot)], Window::over(std::slice::from_ref(run)))) }
            }
            p.faint { "Each chart starts at its own floor, not at zero. Shading reaches up to the peaks." }
            @for (name, sum) in sample.memory_sums() { p.sum { b { (printable(&name)) } " " (sum) } }
        }
        @if !diagnosis.fixes.is_empty() {
            h2 { "Fixes tried" }
            (table(["fix", "at", "when", "outcome", "growth", "remarks"], diagnosis.fixes.iter().map(trial)))
        }
        @if !diagnosis.notes.is_empty() {
            h2 { "Notes" }
            @for note in &diagnosis.notes { p { b { (note.kind.to_string()) } " " (prose(&note.text)) } }
        }
        @if !rows.is_empty() {
            h2 { "Sites" }
            (table(
                ["site", "state", "growth", "alive", "tensors", "nodes"],
                rows.iter().take(MOST_SITES).map(|row| site(run, row)),
            ))
            p.faint {
                @if rows.len() > MOST_SITES { "These are the first " (MOST_SITES) " of " (count(rows.len() as u64)) ". " }
                (ADOPTION)
            }
        }
    }
}

fn facts(run: &Run) -> Vec<String> {
    let mut facts = vec![counted(run.steps(), "step")];
    facts.extend(run.end.as_ref().map(|end| end.ended.to_string()));
    facts.extend(run.ms_per_step().map(|ms| format!("{}/step", Unit::Millis.value(ms))));
    facts.extend(run.peak_bytes().map(|peak| format!("tensors peaked at {}", bytes(peak))));
    facts.extend(run.start.as_ref().map(|start| format!("libtorch {}", start.torch)));
    let dropped = run.last.as_ref().map_or(0, |sample| sample.dropped);
    facts.extend((dropped > 0).then(|| format!("{} dropped", counted(dropped, "sample"))));
    facts
}

fn finding(finding: &Finding) -> Markup {
    let tone = class(finding.status);
    html! {
        article class=(tone) {
            h3 {
                span class=(tone) { (finding.kind.to_string()) ", " (finding.status.to_string()) }
                @if !finding.sites.is_empty() { " at " (printable(&list_places(&finding.sites))) }
            }
            p.faint { (finding.growth_per_step.to_string()) ", since step " (count(finding.since_step)) }
            @for excerpt in &finding.source {
                pre { span.faint { (printable(&excerpt.file)) ":" (excerpt.line) "\n" } (printable(&excerpt.text)) }
            }
            @if let Some(holder) = &finding.holder { p { b { "Holder: " } code { (printable(holder)) } } }
            p { (prose(finding.explanation())) }
            @if !finding.evidence.is_empty() { ul { @for line in &finding.evidence { li { code { (prose(line)) } } } } }
            @if !finding.change.is_empty() { p.change { (prose(&finding.change)) } }
            p { b { "Safe toggles: " } (finding.safe_fixes()) }
        }
    }
}

fn trial(trial: &Trial) -> [String; 6] {
    let remarks: Vec<_> = trial.reclaimed().into_iter().chain(trial.reason.clone()).collect();
    [
        trial.fix.to_string(),
        list_places(&trial.sites),
        trial.steps(),
        trial.outcome.to_string(),
        trial.growth_change().unwrap_or(UNKNOWN.to_owned()),
        remarks.join("\n"),
    ]
}

fn site(run: &Run, row: &Row) -> [String; 6] {
    let alive = row.counts;
    [
        row.label(run),
        row.state(run),
        row.growth.to_string(),
        bytes(alive.bytes),
        count(alive.tensors),
        count(alive.nodes),
    ]
}
