//! The two stacked charts: memory over the run, and memory through one step.

use leaktop_protocol::text::{count, printable, short_bytes};
use maud::{Markup, html};

use super::axes::{Axes, percent, step_ticks, value_ticks};
use super::chart::{MOST_COLUMNS, fix_marks, value_and_rate};
use crate::chart::Frame;
use crate::gauge::Gauge;
use crate::plot::Window;
use crate::run::Run;
use crate::stack::{Column, Part, Stack};
use crate::step_view::StepView;
use crate::unit::Unit;

/// A phase that is narrower than this share of the chart has no room for its name.
const NARROWEST_NAMED: f64 = 0.07;

fn class(part: Part) -> String {
    part.name().replace(' ', "-")
}

/// The area under the heights that `top` gives, as stairs.
fn area(stack: &Stack, top: impl Fn(&Column) -> Option<f64>) -> String {
    let heights =
        stack.columns.iter().map(|column| column.as_ref().and_then(&top).map_or(0.0, |top| stack.scale.share(top)));
    let (heights, mut path, mut done) = (Vec::from_iter(heights), "M0 100".to_owned(), 0);
    for level in heights.chunk_by(f64::eq) {
        done += level.len();
        path += &format!("V{:.1}H{:.2}", 100.0 * (1.0 - level[0]), 100.0 * done as f64 / heights.len() as f64);
    }
    path + "V100Z"
}

/// Each layer is drawn from the floor, over those that are above it.
fn drawing(stack: &Stack) -> Markup {
    html! {
        path.spike d=(area(stack, |column| column.peak)) {}
        @for (index, &part) in stack.parts.iter().enumerate().rev() {
            path class={ "layer " (class(part)) } d=(area(stack, |column| column.tops.get(index).copied())) {}
        }
    }
}

fn legend(parts: impl IntoIterator<Item = (Part, u64)>) -> Markup {
    html! { @for (part, bytes) in parts { span { i class=(class(part)) {} (part.name()) " " (short_bytes(bytes)) } " " } }
}

pub(super) fn memory(run: &Run) -> Markup {
    let (holdings, window) = (run.holdings(), Window::over(std::slice::from_ref(run)));
    let width = (window.to - window.from).saturating_add(1).min(MOST_COLUMNS) as usize;
    let Some(stack) = holdings.stack(run, Frame { window, width, starts_the_run: true, has_middle: true }) else {
        return html! {};
    };
    let label = printable(&holdings.plot.label);
    let axes = Axes {
        values: value_ticks(stack.scale, &stack.labels, Unit::Bytes, 6.0),
        name: "step",
        positions: step_ticks(window, 8.0),
    };
    html! {
        figure.stack {
            figcaption {
                b { (label) } (value_and_rate(run, &holdings.plot))
                span.faint { " at the end of each step" @if stack.scale.min > 0.0 { "; the scale does not start at zero" } }
            }
            (axes.around(&label, drawing(&stack), fix_marks(run, window, width)))
            p.legend {
                @if holdings.is_of_tensors() { (legend(holdings.legend(run, run.steps()))) }
                @if stack.columns.iter().flatten().any(|column| column.peak.is_some()) {
                    span { i.spike {} "peak inside the step" @if stack.labels.middle.is_some() { ", on a smaller scale" } }
                }
            }
        }
    }
}

pub(super) fn gauge(gauge: &Gauge) -> Markup {
    html! {
        div.bar role="img" aria-label=(gauge.in_words()) {
            @for &(part, bytes) in gauge.parts.iter().filter(|part| part.1 > 0) {
                span class=(class(part)) style={ "width:" (percent(bytes as f64 / gauge.size as f64)) } {}
            }
        }
    }
}

pub(super) fn timeline(view: StepView) -> Markup {
    let (moments, climax) = (&view.timeline.moments, view.climax());
    let (stack, title) = (view.stack(moments.len()), printable(&view.title()).into_owned());
    let across = |column: f64| column / moments.len() as f64;
    let quarters = (0..=4).map(|quarter| quarter * (moments.len() - 1) / 4);
    let positions = quarters.map(|index| (across(index as f64 + 0.5), count(moments[index].operator))).collect();
    let axes = Axes { values: value_ticks(stack.scale, &stack.labels, Unit::Bytes, 6.0), name: "operator", positions };
    let describe = |index: usize| {
        let moment = &moments[index];
        html! {
            code { (printable(&view.operator(moment))) } " (" (view.position(moment)) ")"
            @if let Some((place, _)) = view.line(moment) { " at " (printable(&place.to_string())) }
        }
    };
    let x = across(climax as f64 + 0.5);
    let marks = html! {
        @for (phase, columns) in view.phases(moments.len()) {
            @let share = across(columns.len() as f64);
            div.phase title=(phase) style={ "left:" (percent(across(columns.start as f64))) ";width:" (percent(share)) } {
                @if share >= NARROWEST_NAMED { (phase) }
            }
        }
        @if let Some(limit) = view.drawn_limit() {
            div.limit style={ "bottom:" (percent(stack.scale.share(limit as f64))) } { span { "limit " (short_bytes(limit)) } }
        }
        div.climax.late[x > 0.6] style={ "left:" (percent(x)) ";bottom:" (percent(stack.scale.share(moments[climax].roles.total() as f64))) } {
            span { (view.climax_label()) }
        }
        // Hovering is the one cursor that needs no script.
        div.cursors { @for (index, moment) in moments.iter().enumerate() {
            div { span { b { (short_bytes(moment.roles.total())) } " after " (describe(index)) } }
        } }
    };
    let roles = moments[climax].roles.all().into_iter().rev().filter(|role| role.1 > 0);
    html! {
        figure.stack.timeline {
            figcaption { b.sentence { (title) } @for remark in view.remarks() { span.faint { "; " (remark) } } }
            (axes.around(&title, drawing(&stack), marks))
            p.legend { (legend(roles.map(|(role, bytes)| (Part::Role(role), bytes)))) }
            p.faint {
                @if view.timeline.failed_later { "It failed after " } @else if view.timeline.has_failed { "It failed in " } @else { "The peak came after " } (describe(climax))
                ". Point at the chart for any other moment."
            }
        }
    }
}
