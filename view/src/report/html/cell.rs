//! The report, and a small picture of a run, for the output of a notebook's cell.

use leaktop_protocol::text::printable;
use maud::{Markup, PreEscaped, html};

use super::markup::{alert, class, prose};
use super::{chart, contents, run, stack};
use crate::board::Board;
use crate::plot::Window;
use crate::report::words::trial_line;

/// The picture has this many of the latest warnings.
const MOST_WARNINGS: usize = 3;

/// The whole report.
pub fn report(board: &Board) -> String {
    enclosed("report", &contents(board))
}

/// The verdict, two charts, the findings and the fixes.
pub fn picture(board: &Board) -> String {
    let (headline, tone) = board.headline();
    let picture = html! {
        h1 class=(class(tone)) { span.faint { "leaktop " } (printable(&headline)) }
        @if let Some(run) = board.leading_run() {
            p.faint { (printable(&run::facts(run).join(" · "))) }
            @if let Some(end) = run.end.as_ref().filter(|_| run.has_died_of_memory()) {
                (alert(&end.ended.title(), end.reason.as_deref().unwrap_or_default()))
            }
            @for warning in run.warnings.iter().rev().take(MOST_WARNINGS) { (alert("Warning", warning)) }
            @if run.last.is_some() {
                div.charts {
                    (stack::memory(run))
                    @match run.step_view().filter(|_| run.leaks().next().is_none()) {
                        Some(view) => (stack::timeline(view)),
                        None => (chart::figure(&[(run, &run.plots_beside(&run.holdings().plot)[0])], Window::over(&board.runs))),
                    }
                }
            } @else if let Some(view) = run.step_view() {
                (stack::timeline(view))
            }
            @for leak in run.leaks() { (run::finding(run, leak)) }
            @for trial in &run.diagnosis.fixes { p { b { "Fix: " } (prose(&trial_line(&run.diagnosis, trial))) } }
        }
    };
    enclosed("picture", &picture)
}

/// The page's style is nested under a class, so that the notebook keeps its own.
fn enclosed(kind: &str, markup: &Markup) -> String {
    let page = include_str!("page.css").replace(":root", "&").replace("body {", "& {");
    let style = format!("div.leaktop.leaktop {{\n{page}{}}}", include_str!("cell.css"));
    // MathJax would take two dollar signs in a line of source for a formula.
    html! { div.leaktop.tex2jax_ignore.mathjax_ignore.(kind) { style { (PreEscaped(style)) } (markup) } }.into_string()
}
