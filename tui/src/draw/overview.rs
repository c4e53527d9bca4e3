//! The page of one run: its memory, and then its leaks or else its peak.

use leaktop_view::holdings::Holdings;
use leaktop_view::run::Run;
use leaktop_view::step_view::StepView;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};

use super::scene::Scene;
use super::{areas, chart, lines, paint, peak};

/// From this width on, the fixes tried get a panel of their own, and the small charts two columns.
const WIDE: u16 = 120;
/// From this height on, blank lines part the panels.
const ROOMY: usize = 32;
/// The history of a run that has ended with fewer steps says less than the inside of one.
const FEWEST_CHARTED_STEPS: u64 = 10;

impl Scene<'_> {
    pub(super) fn draw_overview(&self, buffer: &mut Buffer, mut area: Rect, run: &Run) {
        let (height, holdings) = (usize::from(area.height), run.holdings());
        let gap = usize::from(height >= ROOMY);
        areas::take_top(&mut area, gap);
        let output = self.app.output.tail(if gap > 0 { height / 8 } else { 1 }).len();
        if output > 0 && height >= 14 {
            self.draw_output_tail(buffer, areas::take_bottom(&mut area, output + gap));
        }
        let gauges = self.gauges(run, &holdings, area.width, gap > 0);
        paint::put(buffer, areas::take_top(&mut area, gauges.len().min(height.saturating_sub(6) / 3)), &gauges);
        areas::take_top(&mut area, gap);
        let is_calm =
            run.leaks().next().is_none() && run.diagnosis.fixes.is_empty() && run.diagnosis.ignored.is_empty();
        match run.step_view().filter(|_| is_calm && !self.app.is_exploring() && area.height >= 12) {
            Some(view) => self.draw_around_peak(buffer, area, run, &holdings, view, gap),
            None => self.draw_around_sites(buffer, area, run, &holdings, gap),
        }
    }

    fn draw_around_sites(&self, buffer: &mut Buffer, mut area: Rect, run: &Run, holdings: &Holdings, gap: usize) {
        let height = usize::from(area.height);
        let sites_height = 1 + self.app.table_rows().clamp(1, (height / 6).max(2));
        let peak = peak::brief(run, area.width).filter(|_| height >= 18);
        let rest = height.saturating_sub(usize::from(peak.is_some()) + sites_height + 2 * gap);
        let charts = if gap > 0 { rest.saturating_sub(11).max(rest / 2 + 1) } else { rest * 5 / 8 };
        if charts >= 4 && (run.last.is_some() || run.long_step.is_some()) {
            self.draw_charts(buffer, areas::take_top(&mut area, charts), run, holdings);
        }
        paint::put(buffer, areas::take_top(&mut area, peak.is_some().into()), &peak);
        areas::take_top(&mut area, gap);
        self.draw_sites(buffer, areas::take_top(&mut area, sites_height), run);
        areas::take_top(&mut area, gap);
        self.draw_reasons(buffer, area, run);
    }

    /// With nothing to explain, what matters is the peak.
    fn draw_around_peak(
        &self,
        buffer: &mut Buffer,
        mut area: Rect,
        run: &Run,
        holdings: &Holdings,
        view: StepView,
        gap: usize,
    ) {
        let notes = self.note_lines(run, area.width);
        paint::put(buffer, areas::take_bottom(&mut area, notes.len().min(2 + 2 * gap)), &notes);
        let is_short = run.steps() < if run.end.is_some() { FEWEST_CHARTED_STEPS } else { 2 };
        let has_charts = !is_short || (run.unusual_step().is_some() && run.end.is_none());
        let height = usize::from(area.height);
        if has_charts {
            self.draw_charts(buffer, areas::take_top(&mut area, height * 4 / 9), run, holdings);
            areas::take_top(&mut area, gap);
        }
        if area.width >= WIDE {
            let [chart, list] = area.layout(&Layout::horizontal([Constraint::Fill(3), Constraint::Fill(2)]).spacing(2));
            self.draw_timeline_panel(buffer, chart, view);
            return self.draw_peak_lists(buffer, list, run);
        }
        let list = if has_charts { usize::from(area.height).saturating_sub(11) } else { height / 3 };
        self.draw_peak_lists(buffer, areas::take_bottom(&mut area, if list >= 3 { list } else { 0 }), run);
        self.draw_timeline_panel(buffer, area, view);
    }

    pub(super) fn draw_reasons(&self, buffer: &mut Buffer, area: Rect, run: &Run) {
        if area.width >= WIDE {
            let [why, trials] = area.layout(&Layout::horizontal([Constraint::Fill(6), Constraint::Fill(5)]).spacing(2));
            self.draw_why(buffer, why, run, false);
            self.draw_trials(buffer, trials, run);
        } else {
            self.draw_why(buffer, area, run, true);
        }
    }

    /// The chart of memory with its legend, and smaller ones to its right.
    fn draw_charts(&self, buffer: &mut Buffer, mut area: Rect, run: &Run, holdings: &Holdings) {
        let long_step = run.unusual_step().filter(|_| self.app.timeline.cursor.is_none());
        if let Some(step) = long_step.filter(|_| run.last.is_none()) {
            return chart::draw_long_step(buffer, area, step);
        }
        let has_legend = holdings.is_of_tensors() && area.height >= 6;
        let legend_area = areas::take_bottom(&mut area, has_legend.into());
        let across = match area.width {
            _ if long_step.is_some() => 1,
            ..70 => 0,
            70..WIDE => 1,
            _ => 2,
        };
        let main = Constraint::Fill(if long_step.is_some() { 4 } else { 4 + 3 * across as u16 });
        let columns =
            Layout::horizontal([main].into_iter().chain(vec![Constraint::Fill(4); across])).spacing(2).split(area);
        let legend = self.draw_holdings(buffer, columns[0], run, holdings);
        paint::put(buffer, legend_area, lines::flow(legend, legend_area.width).first());
        if let Some(step) = long_step {
            return chart::draw_long_step(buffer, columns[1], step);
        }
        let plots = run.plots_beside(&holdings.plot);
        for (index, mut column) in columns[1..].iter().copied().enumerate() {
            self.draw_step_axis(buffer, areas::take_bottom(&mut column, 1), run);
            let bands = usize::from(column.height / if column.height > 9 { 5 } else { 3 }).clamp(1, 4);
            for (band, plot) in plots.iter().skip(index).step_by(across).take(bands).enumerate() {
                let rows = usize::from(column.height).div_ceil(bands - band);
                self.draw_chart(buffer, areas::take_top(&mut column, rows), run, plot);
            }
        }
    }
}
