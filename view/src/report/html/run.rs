//! The part of the page that is about one run.

use leaktop_protocol::finding::{Diagnosis, Finding, NoteKind, Status, Trial};
use leaktop_protocol::job::Job;
use leaktop_protocol::site::list_places;
use leaktop_protocol::text::UNKNOWN;
use leaktop_protocol::text::{bytes, count, counted, printable};
use maud::{Markup, html};

use super::markup::{alert, class, prose, table};
use super::{chart, peak, stack};
use crate::plot::Window;
use crate::report::words::{intended_line, withdrawal_line};
use crate::run::Run;
use crate::site_rows::{ADOPTION, Measure, Row};
use crate::unit::Unit;

const MOST_SITES: usize = 20;

pub(super) fn section(run: &Run) -> Markup {
    let diagnosis = &run.diagnosis;
    let mut rows = run.rows(Measure::RateAt(run.steps()));
    rows.retain(|row| !row.is_idle());
    html! {
        p.faint { (printable(&facts(run).join(" · "))) }
        @if let Some(end) = &run.end {
            @if let Some(reason) = &end.reason { (alert(&end.ended.title(), reason)) }
        }
        @for warning in &run.warnings { (alert("Warning", warning)) }
        @for note in diagnosis.notes.iter().filter(|note| note.kind == NoteKind::NotSeen) {
            p { b { "Not seen: " } (prose(&note.text)) }
        }
        @if run.has_died_of_memory() { (peak::section(run)) }
        @if run.last.is_some() { (gauges(run)) (stack::memory(run)) }
        @for leak in run.leaks() { (finding(run, leak)) }
        @if !run.has_died_of_memory() { (peak::section(run)) }
        @if run.last.is_some() || run.long_step.is_some() {
            h2 { "Other figures" }
            div.charts {
                @if let Some(step) = run.unusual_step() { (chart::long_step(step)) }
                @for plot in run.plots_beside(&run.holdings().plot) {
                    (chart::figure(&[(run, &plot)], Window::over(std::slice::from_ref(run))))
                }
            }
            p.faint { "These charts start at their lowest value, and not at zero. Those that a leak drives are in colour." }
        }
        (remarks("Intended growth", diagnosis.ignored.iter().map(intended_line)))
        (remarks("Withdrawn", diagnosis.withdrawn.iter().map(withdrawal_line)))
        @if !diagnosis.fixes.is_empty() {
            h2 { "Fixes tried" }
            (table(["fix", "at", "when", "outcome", "growth", "remarks"], diagnosis.fixes.iter().map(|tried| trial(diagnosis, tried))))
        }
        @if !diagnosis.notes.is_empty() {
            h2 { "Notes" }
            @for note in &diagnosis.notes { p { b { (note.kind.to_string()) } " " (prose(&note.text)) } }
        }
        @if !rows.is_empty() {
            h2 { "What each line holds" }
            (table(
                ["line", "state", "growth", "alive", "tensors", "nodes"],
                rows.iter().take(MOST_SITES).map(|row| site(run, row)),
            ))
            p.faint {
                @if rows.len() > MOST_SITES { "These are the first " (MOST_SITES) " of " (count(rows.len() as u64)) ". " }
                (ADOPTION)
            }
        }
    }
}

/// How full each card and the host are at the last step, and how that adds up.
pub(super) fn gauges(run: &Run) -> Markup {
    let Some(last) = &run.last else { return html! {} };
    let holdings = run.holdings();
    html! {
        div.gauges {
            @for (name, sum) in last.memory_sums() {
                b { (printable(&name)) }
                @match run.gauge(last, &name, &holdings.layers_on(run, &name, last.step)) {
                    Some(gauge) => { (stack::gauge(&gauge)) span { (gauge.in_words()) span.faint { " · " (sum) } } }
                    None => { span {} span.faint { (sum) } }
                }
            }
        }
        @if let Some(sum) = run.largest_job.as_ref().and_then(Job::sum_in_words) { p.sum { b { "Peak host memory, all processes:" } " " (sum) } }
    }
}

fn remarks(heading: &str, lines: impl ExactSizeIterator<Item = String>) -> Markup {
    html! { @if lines.len() > 0 { h2 { (heading) } @for line in lines { p { (prose(&line)) } } } }
}

pub(super) fn facts(run: &Run) -> Vec<String> {
    let mut facts = vec![counted(run.steps(), "step")];
    facts.extend(run.end.as_ref().map(|end| end.ended.to_string()));
    facts.extend(run.ms_per_step().map(|ms| format!("{}/step", Unit::Millis.value(ms))));
    let held = run.peak_bytes().map(|held| format!("tensors peaked at {}", bytes(held)));
    facts.extend(run.true_peak_bytes().map(|peak| format!("peak {}", bytes(peak))).or(held));
    facts.extend(run.start.as_ref().map(|start| format!("libtorch {}", start.torch)));
    let dropped = run.last.as_ref().map_or(0, |sample| sample.dropped);
    facts.extend((dropped > 0).then(|| format!("{} dropped", counted(dropped, "sample"))));
    facts
}

pub(super) fn finding(run: &Run, finding: &Finding) -> Markup {
    let tone = class(run.finding_tone(finding));
    html! {
        article class=(tone) {
            h3 {
                span class=(tone) { (finding.title()) ", " (finding.status.to_string()) }
                @if !finding.sites.is_empty() { " at " (printable(&list_places(&finding.sites))) }
            }
            p.faint { (finding.growth()) ", " (finding.since()) }
            @for excerpt in &finding.source {
                pre { span.faint { (printable(&excerpt.file)) ":" (excerpt.line) "\n" } (printable(&excerpt.text)) }
            }
            @if let Some(holder) = &finding.holder { p { b { "Held by " } code { (printable(&holder.replace('`', ""))) } } }
            p { (prose(&finding.explanation)) }
            @if !finding.evidence.is_empty() { ul { @for line in &finding.evidence { li { (prose(line)) } } } }
            @if !finding.change.is_empty() { p.change { (prose(&finding.change)) } }
            @if let Some(edit) = &finding.edit {
                pre {
                    span.faint { (printable(&edit.file)) ":" (edit.line) "\n" }
                    del { "- " (printable(&edit.before)) } "\n" ins { "+ " (printable(&edit.after)) }
                }
            }
            @if finding.status != Status::Stopped && !run.open_fixes(finding).is_empty() {
                p.faint {
                    "Until the code is changed, " code { "--fix auto" } " (in a notebook, " code { "%leaktop fix" } ") can apply "
                    (run.open_fixes_in_words(finding)) " while it trains."
                }
            }
        }
    }
}

fn trial(diagnosis: &Diagnosis, trial: &Trial) -> [String; 6] {
    let remarks: Vec<_> = trial.reclaimed().into_iter().chain(trial.reason.clone()).collect();
    [
        trial.fix.to_string(),
        list_places(&trial.sites),
        trial.steps(),
        trial.outcome.to_string(),
        diagnosis.growth_change(trial).unwrap_or(UNKNOWN.to_owned()),
        remarks.join("\n"),
    ]
}

fn site(run: &Run, row: &Row) -> [String; 6] {
    let alive = row.counts;
    [
        row.label(run),
        row.state(run),
        row.growth.in_full_per(row.diagnosed(run).map_or("step", Finding::round)),
        bytes(alive.bytes),
        count(alive.tensors),
        count(alive.nodes),
    ]
}
