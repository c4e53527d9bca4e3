//! The page of one run: charts, how its memory adds up, sites, and why.

use leaktop_protocol::finding::Kind;
use leaktop_view::history::Figure;
use leaktop_view::run::Run;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;

use super::chart::GUTTER;
use super::scene::Scene;
use super::style::{BOLD, FAINT, PLAIN};
use super::{areas, lines, paint};

/// From this width on, the fixes tried get a panel of their own.
const WIDE: u16 = 120;

impl Scene<'_> {
    pub(super) fn draw_overview(&self, buffer: &mut Buffer, mut area: Rect, run: &Run) {
        let height = usize::from(area.height);
        let roomy = height >= 32;
        let gap = usize::from(roomy);
        areas::take_top(&mut area, gap);
        let output = self.app.output.tail(if roomy { height / 8 } else { 1 }).len();
        if output > 0 && height >= 14 {
            self.draw_output_tail(buffer, areas::take_bottom(&mut area, output + gap));
        }
        let memory = self.memory(run, area.width, roomy);
        let memory_height = memory.len().min(if roomy { 4 } else { 2 }).min(height / 10);
        let sites_height = 1 + self.app.rows.len().clamp(1, (height / 6).max(2));
        let rest = usize::from(area.height).saturating_sub(memory_height + sites_height + 3 * gap);
        let charts = if roomy { rest.saturating_sub(11).max(rest / 2 + 1) } else { rest * 5 / 8 };
        // A band of charts is a title over its bars, and one axis serves them all.
        let bands = if charts >= 5 { 2 } else { 1 };
        if charts >= 3 {
            self.draw_charts(buffer, areas::take_top(&mut area, charts - (charts - 1) % bands), run, bands);
        }
        paint::put(buffer, areas::take_top(&mut area, memory_height), &memory);
        areas::take_top(&mut area, gap);
        self.draw_sites(buffer, areas::take_top(&mut area, sites_height), run);
        areas::take_top(&mut area, gap);
        self.draw_reasons(buffer, area, run);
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

    fn draw_charts(&self, buffer: &mut Buffer, area: Rect, run: &Run, bands: usize) {
        let mut plots = run.plots();
        let across = usize::from(area.width / 42).clamp(2, 4);
        // With room for two charts only, they are those of the graph and of memory.
        if bands * across < 3 {
            plots.remove(0);
        }
        // When the heap is what leaks, its chart matters more than the loss.
        if let Some(heap) = plots.iter().position(|plot| plot.figure == Some(Figure::Heap))
            && run.diagnosis.findings.iter().any(|finding| finding.kind == Kind::HostGrowth)
        {
            plots.swap(heap, bands * across - 1);
        }
        let columns = Layout::horizontal(vec![Constraint::Fill(1); across]).spacing(2).split(area);
        for (index, mut column) in columns.iter().copied().enumerate() {
            let mut axis = areas::take_bottom(&mut column, 1);
            paint::put_right(buffer, areas::take_left(&mut axis, GUTTER), &lines::line("step ", FAINT));
            self.draw_axis(buffer, axis, run);
            let band = usize::from(column.height) / bands;
            for plot in plots.iter().skip(index).step_by(across).take(bands) {
                self.draw_chart(buffer, areas::take_top(&mut column, band), run, plot);
            }
        }
    }

    /// How each device's memory adds up. Beside an accelerator, the host's needs a roomy window.
    fn memory(&self, run: &Run, width: u16, roomy: bool) -> Vec<Line<'static>> {
        let mut sums = run.sample_at(self.app.step(run)).map(|sample| sample.memory_sums()).unwrap_or_default();
        if !roomy && sums.len() > 1 {
            sums.pop();
        }
        let lines =
            |(name, sum): &(String, String)| lines::paragraph(lines::span(format!("{name} "), BOLD), sum, PLAIN, width);
        sums.iter().take(16).flat_map(lines).collect()
    }
}
