//! One chart as inline SVG. Its labels are HTML, so that they keep their size when the chart stretches.

use leaktop_protocol::text::{count, duration, printable};
use maud::{Markup, html};

use crate::chart::{Chart, Frame};
use crate::history::Extent;
use crate::long_step::LongStep;
use crate::plot::{Plot, Window};
use crate::run::Run;

const MOST_COLUMNS: u64 = 300;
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
    let (scale, Some(&(first_run, first))) =
        (charts.iter().filter_map(|it| it.scale).reduce(Extent::join), lines.first())
    else {
        return html! {};
    };
    if charts.len() > 1 {
        charts = charts.into_iter().map(|chart| Chart::plain(chart.columns, scale, first.unit)).collect();
    }
    let mut changes = Vec::new();
    for (run, _) in lines {
        let own: Vec<_> = run.fix_changes().collect();
        changes.extend(own.iter().enumerate().filter_map(|(index, change)| {
            let column = window.column_of(change.step.max(window.from), width)?;
            Some((*change, across(column, width), own.len() - index <= MOST_LABELS))
        }));
    }
    let figures = html! {
        @if lines.len() == 1 {
            " " (first.value(first_run.steps()))
            @if let Some((_, rate)) = first_run.rate(first, first_run.steps()) { span.faint { " " (rate) "/step" } }
        }
    };
    let marks = html! {
        @for (index, (change, x, labelled)) in changes.into_iter().enumerate() {
            div."fix-change".late[x > 70.0] style=(format!("left:{x:.2}%"))
                title={ (change.label()) " at step " (count(change.step)) } {
                @if labelled { span style={ "top:" (index % LABEL_ROWS) "lh" } { (change.label()) } }
            }
        }
    };
    framed(&first.label, &figures, &charts, &marks, [format!("step {}", count(window.from)), count(window.to)])
}

/// The memory in use within a step that never ended.
pub(super) fn long_step(step: &LongStep) -> Markup {
    let label = format!("{} in step {}", step.latest.device, count(step.latest.step));
    let ends = [step.first_seconds, step.latest.seconds].map(duration);
    framed(&label, &html! { " " (step.latest.in_words()) }, &[step.chart(MOST_COLUMNS as usize)], &html! {}, ends)
}

/// Charts that have one scale, under a caption and over the two ends of their axis.
fn framed(label: &str, figures: &Markup, charts: &[Chart], marks: &Markup, ends: [String; 2]) -> Markup {
    let Some(Chart { scale: Some(scale), labels, .. }) = charts.first() else { return html! {} };
    html! {
        figure {
            figcaption { b { (printable(label)) } (figures) }
            div.scale {
                span { (labels.top) } @if let Some(middle) = &labels.middle { span { (middle) } } span { (labels.bottom) }
            }
            div.plot {
                svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label=(printable(label)) {
                    @for (index, chart) in charts.iter().enumerate() {
                        @let (floor, band) = paths(&chart.columns, *scale);
                        g class={ "run" (index) } {
                            @if !chart.peaks.is_empty() { path.peaks d=(paths(&up_to_peaks(chart), *scale).1) {} }
                            path.band d=(band) {} path.floor d=(floor) {}
                        }
                    }
                }
                (marks)
            }
            div.steps { @for end in &ends { span { (end) } } }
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
