//! The timeline of one step: its chart, its phases, and the moment under the cursor.

use leaktop_protocol::text::short_bytes;
use leaktop_view::run::Run;
use leaktop_view::stack::Part;
use leaktop_view::step_view::StepView;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::chart::{self, GUTTER};
use super::lines::{self, Lines};
use super::scene::Scene;
use super::style::{ACCENT, BAD, BOLD, FAINT, PLAIN};
use super::{areas, controls, paint};
use crate::app::Page;
use crate::app::keys::TIMELINE_LABEL;
use crate::app::mouse::Target;

/// The chart and its cursor take at most this many rows. The lines of the peak get the rest.
const TALLEST: usize = 34;

/// `├─ forward ──┤`, or as much of that as `width` holds.
fn phase_label(name: &str, width: usize) -> String {
    match width.checked_sub(name.len() + 4) {
        Some(_) => format!("├{:─^1$}┤", format!(" {name} "), width - 2),
        None => format!("├{:─<1$.1$}", name, width.saturating_sub(1)),
    }
}

impl Scene<'_> {
    pub(super) fn draw_timeline_page(&self, buffer: &mut Buffer, mut area: Rect, run: &Run) {
        let Some(view) = run.step_view() else {
            let why = match self.app.is_training(self.board) {
                true => "This page will show memory through the step of the peak, once that step has ended.",
                false => {
                    "This run has no timeline of a step. It made no tensor, an earlier release recorded it, or leaktop cannot count with this torch."
                }
            };
            return paint::put(buffer, area, &lines::prose(why, PLAIN, area.width));
        };
        let cursor = self.app.moment.unwrap_or(view.climax()).min(view.timeline.moments.len() - 1);
        let below = self.moment_lines(view, cursor, area.width);
        // The rows are set aside whatever the moment, so that the chart keeps its height as the cursor moves.
        let mut page = area;
        area = areas::take_top(&mut page, TALLEST);
        areas::take_top(&mut page, 1);
        self.draw_peak_lists(buffer, Rect { height: if page.height >= 4 { page.height } else { 0 }, ..page }, run);
        let rows = usize::from(area.height / 2).min(if area.width >= 130 { 4 } else { 5 });
        paint::put(buffer, areas::take_bottom(&mut area, rows), &below);
        paint::put(buffer, areas::take_top(&mut area, 1), [&lines::ruled(title(view), area.width)]);
        let bars = self.draw_step_chart(buffer, area, view, self.app.moment.map(|_| cursor));
        self.target(bars, Target::Moments(view.moments_in(bars.width.into())));
    }

    /// The same on the overview, under a title and over a legend.
    pub(super) fn draw_timeline_panel(&self, buffer: &mut Buffer, mut area: Rect, view: StepView) {
        self.target(area, Target::Page(Page::Timeline));
        let view = if area.height < 16 { view.small() } else { view };
        let mut title = title(view);
        let hint = controls::key(&format!("  {TIMELINE_LABEL}"), "details", FAINT);
        title.extend(Some(hint).filter(|hint| title.width() + hint.width() <= area.width.into()).into_iter().flatten());
        paint::put(buffer, areas::take_top(&mut area, 1), [&lines::ruled(title, area.width)]);
        let legend = self.roles_at(view, view.climax(), area.width);
        paint::put(buffer, areas::take_bottom(&mut area, 1), legend.first());
        self.draw_step_chart(buffer, area, view, None);
    }

    fn roles_at(&self, view: StepView, index: usize, width: u16) -> Lines {
        let mut roles = Vec::from_iter(view.timeline.moments[index].roles.all().into_iter().filter(|role| role.1 > 0));
        roles.sort_by_key(|role| std::cmp::Reverse(role.1));
        lines::flow(roles.into_iter().map(|(role, bytes)| self.legend_entry((Part::Role(role), bytes))), width)
    }

    fn moment_lines(&self, view: StepView, index: usize, width: u16) -> Lines {
        let moment = &view.timeline.moments[index];
        let name = match (index == view.climax(), view.timeline.has_failed) {
            (true, true) if view.timeline.failed_later => "▼ before the failure: ",
            (true, true) => "▼ at the failure: ",
            (true, false) => "▼ at the peak: ",
            (false, _) => "◆ at the cursor: ",
        };
        let words = format!("{} in use; {}", short_bytes(moment.roles.total()), view.position(moment));
        let mut lines = vec![
            Line::from(vec![lines::span(name, BOLD), lines::span(words, PLAIN)]),
            lines::line(format!("  {}", view.operator(moment)), PLAIN),
        ];
        lines.push(view.line(moment).map_or(Line::default(), |(place, text)| {
            let source = text.into_iter().flat_map(|text| [lines::span(" │ ", FAINT), lines::span(text, ACCENT)]);
            [lines::span(format!("  {place}"), PLAIN)].into_iter().chain(source).collect()
        }));
        [lines, self.roles_at(view, index, width)].concat()
    }

    /// A row that points at the peak, the bars, and the phases. Gives the area of the bars.
    fn draw_step_chart(&self, buffer: &mut Buffer, mut area: Rect, view: StepView, cursor: Option<usize>) -> Rect {
        let mut gutter = areas::take_left(&mut area, GUTTER);
        let (pointers, phases) = (areas::take_top(&mut area, 1), areas::take_bottom(&mut area, 1));
        (gutter.y, gutter.height) = (area.y, area.height);
        if area.is_empty() {
            return area;
        }
        let (width, stack) = (usize::from(area.width), view.stack(area.width.into()));
        chart::draw_scale(buffer, gutter, &stack.labels);
        self.draw_stack(buffer, area, &stack);
        let names =
            view.phases(width).into_iter().map(|(phase, columns)| phase_label(&phase.to_string(), columns.len()));
        paint::put(buffer, phases, [&lines::line(names.collect::<String>(), PLAIN)]);

        if let Some(limit) = view.drawn_limit() {
            let y = area.bottom() - chart::level(limit as f64, stack.scale, area.height).div_ceil(8) as u16;
            let label = format!("{:╌<width$}", format!("╌ limit {} ", short_bytes(limit)));
            (area.left()..area.right())
                .zip(label.chars())
                .for_each(|(x, glyph)| paint::fill_blank(buffer, (x, y), glyph, BAD));
        }
        let x_of = |index: usize| area.x + view.window().column_of(index as u64, width).unwrap_or(0) as u16;
        let (x, label) = (x_of(view.climax()), view.climax_label());
        let style = if view.timeline.has_failed { BAD.bold() } else { BOLD };
        match usize::from(area.right() - x) >= label.len() + 2 {
            true => paint::put(
                buffer,
                Rect { x, width: area.right() - x, ..pointers },
                [&lines::line(format!("▼ {label}"), style)],
            ),
            false => {
                let left = Rect { x: gutter.x, width: x + 1 - gutter.x, ..pointers };
                paint::put_right(buffer, left, &lines::line(format!("{label} ▼"), style));
            }
        }
        (area.top()..area.bottom()).for_each(|y| paint::fill_blank(buffer, (x, y), '┊', FAINT));
        if let Some(x) = cursor.map(x_of) {
            (area.top()..area.bottom()).for_each(|y| paint::cross(buffer, (x, y), '│', BOLD));
            buffer[(x, phases.y)].set_char('◆').set_style(BOLD);
        }
        area
    }
}

fn title(view: StepView) -> Line<'static> {
    let mut title = lines::line(view.title(), BOLD);
    title.extend(view.remarks().into_iter().map(|remark| lines::span(format!("; {remark}"), FAINT)));
    title
}
