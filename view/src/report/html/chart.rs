//! A chart of lines as inline SVG.

use leaktop_protocol::text::{count, duration, printable};
use maud::{Markup, html};

use super::axes::{Axes, step_ticks, value_ticks};
use super::markup::class;
use crate::chart::{Chart, Frame};
use crate::history::Extent;
use crate::long_step::LongStep;
use crate::plot::{Plot, Window};
use crate::run::Run;
use crate::unit::Unit;

pub(super) const MOST_COLUMNS: u64 = 300;
/// Labels of fixes take turns on this many rows.
const LABEL_ROWS: usize = 4;
/// Only this many of the latest changes of a run's fixes are labelled.
const MOST_LABELS: usize = 6;

/// Which line is which run.
pub(super) fn legend(runs: &[&Run]) -> Markup {
    html! {
        p.legend {
            @for (index, run) in runs.iter().enumerate() {
                span {
                    svg class={ "run" (index) } viewBox="0 0 30 2" { path.floor d="M0 1H30" {} }
                    (printable(&run.name))
                }
            }
        }
    }
}

/// The same figure of one run or several, on shared axes: a line along the floor, and a band up to the peaks.
pub(super) fn figure(lines: &[(&Run, &Plot)], window: Window) -> Markup {
    let width = (window.to - window.from).saturating_add(1).min(MOST_COLUMNS) as usize;
    let frame = Frame { window, width, starts_the_run: true, has_middle: true };
    let mut charts: Vec<_> = lines.iter().map(|(run, plot)| run.chart(plot, frame)).collect();
    let (Some(scale), Some(&(first_run, first))) =
        (charts.iter().filter_map(|it| it.scale).reduce(Extent::join), lines.first())
    else {
        return html! {};
    };
    if charts.len() > 1 {
        charts = charts.into_iter().map(|chart| Chart::plain(chart.columns, Some(scale), first.unit)).collect();
    }
    let caption = html! { b { (printable(&first.label)) } @if lines.len() == 1 { (value_and_rate(first_run, first)) } };
    let axes = Axes {
        values: value_ticks(scale, &charts[0].labels, first.unit, 5.0),
        name: "step",
        positions: step_ticks(window, 5.0),
    };
    let tone = (lines.len() == 1).then(|| first_run.plot_tone(first, first_run.steps()).map_or("calm", class));
    let marks = html! { @for (run, _) in lines { (fix_marks(run, window, width)) } };
    html! { figure class=[tone] { figcaption { (caption) } (axes.around(&printable(&first.label), drawing(&charts, scale), marks)) } }
}

pub(super) fn value_and_rate(run: &Run, plot: &Plot) -> Markup {
    let rate = run.rate(plot, run.steps()).filter(|rate| rate.0 != 0.0);
    html! { " " (plot.value(run.steps())) @if let Some((_, rate)) = rate { span.rate { " " (rate) "/step" } } }
}

/// A line at each step at which a fix went on or off.
pub(super) fn fix_marks(run: &Run, window: Window, width: usize) -> Markup {
    let changes: Vec<_> = run.fix_changes().collect();
    html! {
        @for (index, change) in changes.iter().enumerate() {
            @if let Some(x) = window.column_of(change.step.max(window.from), width).map(|column| across(column, width)) {
                div."fix-change".late[x > 70.0] style=(format!("left:{x:.2}%")) title={ (change.label()) " at step " (count(change.step)) } {
                    @if changes.len() - index <= MOST_LABELS { span style={ "top:" (index % LABEL_ROWS) "lh" } { (change.label()) } }
                }
            }
        }
    }
}

/// The memory in use within a step that never ended.
pub(super) fn long_step(step: &LongStep) -> Markup {
    let label = format!("{} in step {}", printable(&step.latest.device), count(step.latest.step));
    let chart = step.chart(MOST_COLUMNS as usize);
    let Some(scale) = chart.scale else { return html! {} };
    let positions = vec![(0.0, duration(step.first_seconds)), (1.0, duration(step.latest.seconds))];
    let axes = Axes { values: value_ticks(scale, &chart.labels, Unit::Bytes, 5.0), name: "time", positions };
    html! {
        figure.doubtful {
            figcaption { b { (label) } " " (step.latest.in_words()) }
            (axes.around(&label, drawing(&[chart], scale), html! {}))
        }
    }
}

fn drawing(charts: &[Chart], scale: Extent) -> Markup {
    html! {
        @for (index, chart) in charts.iter().enumerate() {
            @let (floor, band) = paths(&chart.columns, scale);
            g class={ "run" (index) } {
                @if !chart.peaks.is_empty() { path.peaks d=(paths(&up_to_peaks(chart), scale).1) {} }
                path.band d=(band) {} path.floor d=(floor) {}
            }
        }
    }
}

/// What each column's steps used above what they held.
fn up_to_peaks(chart: &Chart) -> Vec<Option<Extent>> {
    let above = |(held, peak): (&Option<Extent>, &Option<f64>)| {
        let min = (*held)?.max;
        Some(Extent { min, max: (*peak)?.max(min) })
    };
    chart.columns.iter().zip(&chart.peaks).map(above).collect()
}

/// The position of a column, in hundredths of the width.
fn across(column: usize, width: usize) -> f64 {
    100.0 * column as f64 / width.saturating_sub(1).max(1) as f64
}

/// The outlines of the floor and of the band. Unknown columns break both.
fn paths(columns: &[Option<Extent>], scale: Extent) -> (String, String) {
    let point =
        |column, value| format!("{:.2} {:.1}", across(column, columns.len()), 100.0 * (1.0 - scale.share(value)));
    let known: Vec<_> = columns.iter().enumerate().filter_map(|(column, extent)| Some((column, (*extent)?))).collect();
    let (mut floor, mut band) = (String::new(), String::new());
    for stretch in known.chunk_by(|before, after| before.0 + 1 == after.0) {
        let floors: Vec<_> = stretch.iter().map(|&(column, extent)| point(column, extent.min)).collect();
        // The closing move of no length makes a dot of a lone point.
        floor += &format!("M{}h0", floors.join(" "));
        if stretch.iter().any(|(_, extent)| extent.max > extent.min) {
            let peaks: Vec<_> = stretch.iter().rev().map(|&(column, extent)| point(column, extent.max)).collect();
            band += &format!("M{} {}Z", floors.join(" "), peaks.join(" "));
        }
    }
    (floor, band)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_column_breaks_the_line_and_peaks_make_a_band() {
        let at = |min, max| Some(Extent { min, max });
        let (floor, band) = paths(&[at(0.0, 0.0), None, at(5.0, 10.0)], Extent { min: 0.0, max: 10.0 });
        assert_eq!(floor, "M0.00 100.0h0M100.00 50.0h0");
        assert_eq!(band, "M100.00 50.0 100.00 0.0Z");
    }
}
