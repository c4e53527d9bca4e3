//! The page of one run: charts, how its memory adds up, sites, and why.

use leaktop_protocol::event::Sample;
use leaktop_protocol::finding::{Finding, Kind};
use leaktop_protocol::job::{Job, Role};
use leaktop_view::history::Figure;
use leaktop_view::plot::Plot;
use leaktop_view::run::Run;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;

use super::chart::{self, GUTTER};
use super::scene::Scene;
use super::style::{BOLD, FAINT, PLAIN};
use super::{areas, lines, paint, peak};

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
        let memory_height = memory.len().min(height.saturating_sub(6) / 3);
        let sites_height = 1 + self.app.rows.len().clamp(1, (height / 6).max(2));
        let rest = usize::from(area.height).saturating_sub(memory_height + sites_height + 3 * gap);
        let charts = if roomy { rest.saturating_sub(11).max(rest / 2 + 1) } else { rest * 5 / 8 };
        // A band of charts is a title over its bars, and one axis serves them all.
        let bands = if charts >= 5 { 2 } else { 1 };
        if charts >= 3 && (run.last.is_some() || run.long_step.is_some()) {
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
        let long_step = run.unusual_step().filter(|_| self.app.timeline.cursor.is_none());
        if let Some(step) = long_step.filter(|_| run.last.is_none()) {
            return chart::draw_long_step(buffer, area, step);
        }
        let across = usize::from(area.width / 42).clamp(2, 4);
        let mut columns = Layout::horizontal(vec![Constraint::Fill(1); across]).spacing(2).split(area).to_vec();
        if let Some((step, column)) = long_step.and_then(|step| Some((step, columns.pop()?))) {
            chart::draw_long_step(buffer, column, step);
        }
        let (across, plots) = (columns.len(), most_telling(run, columns.len() * bands));
        for (index, mut column) in columns.into_iter().enumerate() {
            let mut axis = areas::take_bottom(&mut column, 1);
            paint::put_right(buffer, areas::take_left(&mut axis, GUTTER), &lines::line("step ", FAINT));
            self.draw_axis(buffer, axis, run);
            let band = usize::from(column.height) / bands;
            for plot in plots.iter().skip(index).step_by(across) {
                self.draw_chart(buffer, areas::take_top(&mut column, band), run, plot);
            }
        }
    }

    /// How each device's memory adds up, then the job's, then the peak. Beside an accelerator, the host's line needs
    /// a roomy window, or pinned or shared memory to tell of.
    fn memory(&self, run: &Run, width: u16, roomy: bool) -> Vec<Line<'static>> {
        let sample = run.sample_at(self.app.step(run));
        let mut sums = sample.as_ref().map(Sample::memory_sums).unwrap_or_default();
        let mut devices = sample.iter().flat_map(|sample| &sample.devices);
        if !roomy && sums.len() > 1 && devices.all(|device| device.pinned.max(device.shared).unwrap_or(0) == 0) {
            sums.pop();
        }
        sums.truncate(if roomy { 4 } else { 2 });
        let (name, job) = if run.end.is_some() { ("job at most", &run.largest_job) } else { ("job", &run.job) };
        let job = job.as_ref().filter(|_| self.app.timeline.cursor.is_none());
        sums.extend(job.and_then(Job::sum_in_words).map(|sum| (name.to_owned(), sum)));
        let lines =
            |(name, sum): &(String, String)| lines::paragraph(lines::span(format!("{name} "), BOLD), sum, PLAIN, width);
        sums.iter().flat_map(lines).chain(peak::brief(run, width)).collect()
    }
}

/// The charts to show where there is room for `count`.
fn most_telling(run: &Run, count: usize) -> Vec<Plot<'_>> {
    let mut plots = run.plots();
    // With room for two charts only, they are those of the graph and of memory.
    plots.drain(..3_usize.saturating_sub(count));
    // Where memory outside tensors is what leaks, its chart matters more than the last of the others.
    let shows = |plot: &Plot, finding: &Finding| match plot.figure {
        Some(Figure::Heap) => (finding.kind, finding.process) == (Kind::HostGrowth, Role::Main),
        Some(Figure::DeviceProcess(_) | Figure::DeviceUsed(_)) => finding.kind == Kind::DeviceGrowth,
        _ => false,
    };
    if let Some(leaking) = plots.iter().position(|plot| run.diagnosis.findings.iter().any(|leak| shows(plot, leak))) {
        plots.swap(leaking, count - 1);
    }
    plots.truncate(count);
    plots
}
