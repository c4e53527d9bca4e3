//! The page of one run: charts, how its memory adds up, sites, and why.

use leaktop_telemetry::finding::Kind;
use leaktop_telemetry::history::Figure;
use leaktop_telemetry::run::Run;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;

use super::Scene;
use super::chart::GUTTER;
use super::ink::{self, BOLD, PLAIN};

/// From this width on, the fixes tried get a panel of their own.
const WIDE: u16 = 120;

impl Scene<'_> {
    pub(super) fn draw_overview(&self, buffer: &mut Buffer, mut area: Rect, run: &Run) {
        let height = usize::from(area.height);
        let roomy = height >= 32;
        let gap = usize::from(roomy);
        ink::take_top(&mut area, gap);
        let output = self.app.output.tail(if roomy { height / 8 } else { 1 }).len();
        if output > 0 && height >= 14 {
            self.draw_output_tail(buffer, ink::take_bottom(&mut area, output + gap));
        }
        let memory = self.memory(run, area.width);
        let memory_height = memory.len().min(if roomy { 4 } else { 2 });
        let sites_height = 1 + self.app.rows.len().clamp(1, (height / 6).max(2));
        let rest = usize::from(area.height).saturating_sub(memory_height + sites_height + 3 * gap);
        // Two bands of charts, each a title over its bars, and one axis.
        let band = if roomy { (rest - rest.min(11)).max(rest / 2) / 2 } else { (rest * 9 / 16).saturating_sub(1) / 2 };
        if rest >= 5 {
            self.draw_charts(buffer, ink::take_top(&mut area, 2 * band.max(2) + 1), run);
        }
        ink::put(buffer, ink::take_top(&mut area, memory_height), &memory);
        ink::take_top(&mut area, gap);
        self.draw_sites(buffer, ink::take_top(&mut area, sites_height), run);
        ink::take_top(&mut area, gap);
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

    fn draw_charts(&self, buffer: &mut Buffer, area: Rect, run: &Run) {
        let mut plots = run.plots();
        let across = usize::from(area.width / 42).clamp(2, 4);
        // When the heap is what leaks, its chart matters more than the loss.
        if let Some(heap) = plots.iter().position(|plot| plot.figure == Some(Figure::Heap))
            && run.diagnosis.findings.iter().any(|finding| finding.kind == Kind::HostGrowth)
        {
            plots.swap(heap, 2 * across - 1);
        }
        let columns = Layout::horizontal(vec![Constraint::Fill(1); across]).spacing(2).split(area);
        for (index, mut column) in columns.iter().copied().enumerate() {
            let mut axis = ink::take_bottom(&mut column, 1);
            ink::put_right(buffer, ink::take_left(&mut axis, GUTTER), &ink::line("step ", ink::FAINT));
            self.draw_axis(buffer, axis, run);
            let band = usize::from(column.height / 2);
            for plot in plots.iter().skip(index).step_by(across).take(2) {
                self.draw_chart(buffer, ink::take_top(&mut column, band), run, plot);
            }
        }
    }

    /// How each device's memory adds up.
    fn memory(&self, run: &Run, width: u16) -> Vec<Line<'static>> {
        let sums = run.sample_at(self.app.step(run)).map(|sample| sample.memory_sums()).unwrap_or_default();
        let lines =
            |(name, sum): &(String, String)| ink::paragraph(ink::span(format!("{name} "), BOLD), sum, PLAIN, width);
        sums.iter().take(16).flat_map(lines).collect()
    }
}
