//! A sparkline with its value, rate, scale and marks, and the axis of steps beneath.

use leaktop_protocol::peak::Progress;
use leaktop_protocol::text;
use leaktop_view::chart::{Chart, Frame, Labels};
use leaktop_view::history::Extent;
use leaktop_view::long_step::LongStep;
use leaktop_view::plot::{Plot, Window};
use leaktop_view::run::Run;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;
use ratatui::widgets::{Sparkline, Widget};

use super::scene::Scene;
use super::style::{self, ACCENT, BOLD, CALM, DOUBTFUL, FAINT, PLAIN};
use super::{areas, lines, paint};
use crate::app::mouse::Target;

/// The width of a scale's labels, with the space after them.
pub(super) const GUTTER: u16 = 9;
/// What a step used above what it held at its end.
pub(super) const PEAK: char = '░';
pub(super) const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Writes a scale's labels in the gutter.
pub(super) fn draw_scale(buffer: &mut Buffer, gutter: Rect, labels: &Labels) {
    let rows = [(0, Some(&labels.top)), (gutter.height.saturating_sub(1) / 2, labels.middle.as_ref())];
    let bottom = gutter.height.saturating_sub(1);
    for (row, label) in rows.into_iter().filter(|&(row, _)| row < bottom).chain([(bottom, Some(&labels.bottom))]) {
        let area = Rect { y: gutter.y + row, height: 1, ..gutter }.intersection(gutter);
        label.inspect(|label| paint::put_right(buffer, area, &lines::line(format!("{label} "), FAINT)));
    }
}

/// Each column rises to the most that its steps held, and is faint above their floor, which is where a leak shows.
pub(super) fn draw_bars(buffer: &mut Buffer, area: Rect, chart: &Chart, style: Style) {
    let Some(scale) = chart.scale.filter(|_| !area.is_empty()) else { return };
    let level = |value| level(value, scale, area.height);
    let tops = chart.columns.iter().map(|column| column.map(|column| level(column.max)));
    Sparkline::default().data(tops).max(u64::from(area.height) * 8).style(style).render(area, buffer);
    for (index, (x, column)) in (area.left()..area.right()).zip(&chart.columns).enumerate() {
        let solid = column.map_or(0, |column| level(column.min).div_ceil(8) as u16 + 1);
        buffer.set_style(Rect::new(x, area.y, 1, area.height.saturating_sub(solid)), FAINT);
        let (Some(column), Some(&Some(peak))) = (column, chart.peaks.get(index)) else { continue };
        // A cell has one character, so the peak takes those that are above the bar and that it fills by half.
        for row in level(column.max).div_ceil(8)..(level(peak) + 4) / 8 {
            buffer[(x, area.bottom() - 1 - row as u16)].set_char(PEAK).set_style(CALM);
        }
    }
}

/// The chart of a step that is going on, over an axis of its own.
pub(super) fn draw_long_step(buffer: &mut Buffer, mut area: Rect, step: &LongStep) {
    let Progress { step: number, seconds, ref device, bytes, .. } = step.latest;
    let mut title = lines::line(format!("{device} in step {} ", text::count(number)), BOLD);
    title.push_span(lines::span(text::short_bytes(bytes), PLAIN));
    paint::put(buffer, areas::take_top(&mut area, 1), [&lines::ruled(title, area.width)]);
    let mut axis = areas::take_bottom(&mut area, 1);
    paint::put_right(buffer, areas::take_left(&mut axis, GUTTER), &lines::line("time ", FAINT));
    let [first, last] = [step.first_seconds, seconds].map(text::duration);
    let dots = "┈".repeat(usize::from(axis.width).saturating_sub(first.len() + last.len() + 2));
    paint::put(buffer, axis, [&lines::line(format!("{first} {dots} {last}"), FAINT)]);
    let gutter = areas::take_left(&mut area, GUTTER);
    let chart = step.chart(area.width.into());
    draw_scale(buffer, gutter, &chart.labels);
    draw_bars(buffer, area, &chart, if step.latest.passes.is_some() { DOUBTFUL } else { ACCENT });
}

/// The height of a value in eighths of a row. A known value is never blank, which would mean unknown.
pub(super) fn level(value: f64, scale: Extent, rows: u16) -> u64 {
    1 + (scale.share(value) * f64::from((rows * 8).saturating_sub(1))).round() as u64
}

impl Scene<'_> {
    /// Adds `2,069  +5/step` to a title. The rate has the style of the `finding` that drives it.
    pub(super) fn chart_title(
        &self,
        mut title: Line<'static>,
        run: &Run,
        plot: &Plot,
        finding: Option<Style>,
        width: u16,
    ) -> Line<'static> {
        let step = self.app.step(run);
        title.push_span(lines::span(plot.value(step), PLAIN));
        if let Some((growth, rate)) = run.rate(plot, step) {
            let style = if growth > 0.0 { finding.map_or(PLAIN, Style::bold) } else { FAINT };
            let fits = |rate: &String| title.width() + rate.len() <= width.into();
            let rate = [format!("  {rate}/step"), format!(" {rate}/step"), format!(" {rate}")].into_iter().find(fits);
            title.extend(rate.map(|rate| lines::span(rate, style)));
        }
        lines::ruled(title, width)
    }

    pub(super) fn starts_the_run(&self) -> bool {
        self.window.from == Window::over(&self.board.runs).from
    }

    /// A whole chart of one run: title, scale and bars.
    pub(super) fn draw_chart(&self, buffer: &mut Buffer, mut area: Rect, run: &Run, plot: &Plot) {
        let finding = run.plot_tone(plot, self.app.step(run)).map(style::tone);
        let name = lines::line(format!("{} ", plot.label), if finding.is_some() { BOLD } else { FAINT });
        let title = self.chart_title(name, run, plot, finding, area.width);
        paint::put(buffer, areas::take_top(&mut area, 1), [&title]);
        let gutter = areas::take_left(&mut area, GUTTER);
        let (window, width, starts_the_run) = (self.window, area.width.into(), self.starts_the_run());
        let chart = run.chart(plot, Frame { window, width, starts_the_run, has_middle: area.height >= 3 });
        draw_scale(buffer, gutter, &chart.labels);
        draw_bars(buffer, area, &chart, finding.unwrap_or(CALM));
        if chart.scale.is_some() {
            self.draw_marks(buffer, area, run);
        }
    }

    /// Draws a line above a chart's bars at each step to point out, and through them at the cursor and its marks.
    pub(super) fn draw_marks(&self, buffer: &mut Buffer, area: Rect, run: &Run) {
        self.target(area, Target::Steps(self.window));
        for (step, glyph, _) in self.marks(run) {
            let Some(column) = self.window.column_of(step, area.width.into()) else { continue };
            for position in (area.top()..area.bottom()).map(|y| (area.x + column as u16, y)) {
                match glyph {
                    '▲' => paint::fill_blank(buffer, position, '┊', DOUBTFUL.not_dim()),
                    _ => paint::cross(buffer, position, '│', BOLD),
                }
            }
        }
    }

    /// The axis under a chart that has a gutter.
    pub(super) fn draw_step_axis(&self, buffer: &mut Buffer, mut area: Rect, run: &Run) {
        paint::put_right(buffer, areas::take_left(&mut area, GUTTER), &lines::line("step ", FAINT));
        self.draw_axis(buffer, area, run);
    }

    /// The steps to point out, each with a glyph and a label. Later ones are drawn over earlier ones.
    fn marks(&self, run: &Run) -> Vec<(u64, char, String)> {
        let timeline = &self.app.timeline;
        let changes = run.fix_changes().map(|change| (change.step.max(1), '▲', change.label()));
        let cursor = timeline.cursor.map(|step| (step, '◆', String::new()));
        let marks = timeline.marks.iter().zip(['A', 'B']).map(|(&step, name)| (step, name, String::new()));
        changes.chain(cursor).chain(marks).collect()
    }

    /// The axis under some bars: its first and last step, unless a mark needs the room.
    pub(super) fn draw_axis(&self, buffer: &mut Buffer, area: Rect, run: &Run) {
        let width = usize::from(area.width);
        let mut cells: Vec<Option<(char, _)>> = vec![None; width];
        let marks = self.marks(run);
        let marks: Vec<_> =
            marks.iter().filter_map(|mark| Some((self.window.column_of(mark.0, width)?, mark.1, &mark.2))).collect();
        for &(column, glyph, _) in &marks {
            cells[column] = Some((glyph, DOUBTFUL));
        }
        let mut write = |start: Option<usize>, label: &str, style| {
            let room = start.and_then(|start| cells.get_mut(start..start + label.len()));
            let Some(room) = room.filter(|room| room.iter().all(Option::is_none)) else { return false };
            room.iter_mut().zip(label.chars()).for_each(|(cell, letter)| *cell = Some((letter, style)));
            true
        };
        for &(column, _, label) in marks.iter().rev() {
            if !write(Some(column + 1), label, DOUBTFUL) {
                write(column.checked_sub(label.len()), label, DOUBTFUL);
            }
        }
        let (first, last) =
            (format!("{} ", text::count(self.window.from)), format!(" {}", text::count(self.window.to)));
        write(width.checked_sub(last.len()), &last, FAINT);
        write(Some(0), &first, FAINT);
        let spans = cells.into_iter().map(|cell| cell.unwrap_or(('┈', FAINT)));
        paint::put(buffer, area, [&spans.map(|(letter, style)| lines::span(letter.to_string(), style)).collect()]);
    }
}
