//! The report as one page that needs no other file and runs no script.

mod axes;
pub mod cell;
mod chart;
mod markup;
mod peak;
mod run;
mod stack;

use leaktop_protocol::text::printable;
use maud::{DOCTYPE, Markup, PreEscaped, html};

pub(crate) use self::markup::{alert, class};
use self::markup::{prose, table};
use crate::board::Board;
use crate::comparison::{Comparison, Lane};
use crate::plot::Window;
use crate::run::Run;

/// Even text that slipped through unescaped could neither run nor fetch anything.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";
/// More lines than this cannot be told apart in one chart.
const MOST_OVERLAID: usize = 6;
/// Of a larger job, the page details this many ranks, those that leak first. The table lists them all.
const MOST_DETAILED: usize = 16;

/// The whole report on a board.
pub fn page(board: &Board) -> String {
    document(&format!("leaktop: {}", printable(&board.title)), contents(board))
}

pub(crate) fn document(title: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body { (body) }
        }
    };
    page.into_string()
}

fn contents(board: &Board) -> Markup {
    let (headline, tone) = board.headline();
    html! {
        header {
            p.faint { "leaktop report on " b { (printable(&board.title)) } }
            h1 class=(class(tone)) { (printable(&headline)) }
        }
        @for warning in &board.warnings { (alert("Warning", warning)) }
        @match (board.runs.as_slice(), &board.comparison) {
            ([], _) => p { "No training process was seen." },
            ([only], None) => (run::section(only)),
            _ => (side_by_side(board)),
        }
        footer.faint { "Written by leaktop " (env!("CARGO_PKG_VERSION")) "." }
    }
}

fn side_by_side(board: &Board) -> Markup {
    let mut runs: Vec<_> = board.runs.iter().collect();
    if board.comparison.is_none() {
        runs.sort_by_key(|run| (!run.has_died_of_memory(), run.diagnosis.findings.is_empty()));
    }
    let overlaid = &runs[..runs.len().min(MOST_OVERLAID)];
    let plots: Vec<_> = overlaid.iter().map(|run| run.shared_plots()).collect();
    html! {
        @if let Some(comparison) = &board.comparison {
            @if !comparison.recommendation.is_empty() { p.change { (prose(&comparison.recommendation)) } }
            (table(Comparison::HEADINGS, comparison.lanes.iter().map(Lane::cells)))
        } @else {
            (table(Run::RANK_HEADINGS, board.runs.iter().map(Run::rank_cells)))
        }
        h2 { "Side by side" }
        (chart::legend(overlaid))
        div.charts {
            @for figure in 0..plots.first().map_or(0, |plots| plots.len()) {
                @let lines: Vec<_> = overlaid.iter().zip(&plots).map(|(run, plots)| (*run, &plots[figure])).collect();
                (chart::figure(&lines, Window::over(&board.runs)))
            }
        }
        @for (index, run) in runs.iter().take(MOST_DETAILED).enumerate() {
            details open[index == 0] {
                summary {
                    b { (printable(&run.name)) } " " span class=(class(*run)) { (printable(&run.headline())) }
                }
                (run::section(run))
            }
        }
    }
}
