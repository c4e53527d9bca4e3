//! The top of the overview: the gauges, and the chart of memory by what holds it.

use leaktop_protocol::event::Sample;
use leaktop_protocol::finding::Status;
use leaktop_protocol::job::Job;
use leaktop_view::chart::Frame;
use leaktop_view::holdings::Holdings;
use leaktop_view::run::Run;
use leaktop_view::stack::Part;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::chart::{self, GUTTER, PEAK};
use super::lines::{self, Lines};
use super::scene::Scene;
use super::style::{self, BOLD, CALM, FAINT, PLAIN};
use super::{areas, paint};

/// A gauge shares its row with its sum if it can be this wide there, and is never wider than the second.
const NARROWEST_GAUGE: usize = 20;
const WIDEST_GAUGE: usize = 60;

impl Scene<'_> {
    /// Each device's gauge and how it adds up, then the job's sum. Beside an accelerator, the host needs a roomy window,
    /// or pinned or shared memory to tell of.
    pub(super) fn gauges(&self, run: &Run, holdings: &Holdings, width: u16, roomy: bool) -> Lines {
        let sample = run.sample_at(self.app.step(run));
        let mut sums = sample.as_ref().map(Sample::memory_sums).unwrap_or_default();
        let mut devices = sample.iter().flat_map(|sample| &sample.devices);
        if !roomy && sums.len() > 1 && devices.all(|device| device.pinned.max(device.shared).unwrap_or(0) == 0) {
            sums.pop();
        }
        sums.truncate(if roomy { 4 } else { 2 });
        let (name, job) = if run.end.is_some() { ("job at most", &run.largest_job) } else { ("job", &run.job) };
        let job = job.as_ref().filter(|_| self.app.timeline.cursor.is_none()).and_then(Job::sum_in_words);

        let indent = sums.iter().map(|(name, _)| name.chars().count() + 1).max().unwrap_or(0);
        let longest = sums.iter().map(|(_, sum)| sum.chars().count()).max().unwrap_or(0);
        let mut lines = Vec::new();
        for (index, (sample, (name, sum))) in sample.iter().cycle().zip(&sums).enumerate() {
            let lead = lines::span(format!("{name:indent$}"), BOLD);
            let room = usize::from(width).saturating_sub(indent + " 100% of 1023 GiB".len());
            let beside = room.checked_sub(longest + 2).filter(|&room| room >= NARROWEST_GAUGE);
            let gauge = run.gauge(sample, name, &holdings.layers_on(run, name, sample.step));
            let Some(gauge) = gauge.filter(|_| index == 0 || beside.is_some()) else {
                lines.extend(lines::paragraph(lead, sum, FAINT, width));
                continue;
            };
            let mut line = self.bar(gauge.parts.clone(), gauge.size, beside.unwrap_or(room).min(WIDEST_GAUGE) as u16);
            line.spans.insert(0, lead);
            line.push_span(lines::span(format!(" {:16}", gauge.in_words()), PLAIN));
            line.extend(beside.map(|_| lines::span(format!("  {sum}"), FAINT)));
            lines.push(line);
            lines.extend(
                beside
                    .is_none()
                    .then(|| lines::paragraph(" ".repeat(indent).into(), sum, FAINT, width))
                    .into_iter()
                    .flatten(),
            );
        }
        lines.extend(
            job.iter().flat_map(|sum| lines::paragraph(lines::span(format!("{name} "), BOLD), sum, FAINT, width)),
        );
        lines
    }

    /// Draws the chart under its title and over its axis, and gives its legend.
    pub(super) fn draw_holdings(
        &self,
        buffer: &mut Buffer,
        mut area: Rect,
        run: &Run,
        holdings: &Holdings,
    ) -> Vec<Line<'static>> {
        let (plot, step) = (&holdings.plot, self.app.step(run));
        let findings = run.leaks().filter(|finding| !finding.per_pass);
        let tone =
            findings.min_by_key(|finding| finding.status == Status::Stopped).map(|finding| run.finding_tone(finding));
        let title = self.chart_title(
            lines::line(format!("{} ", plot.label), BOLD),
            run,
            plot,
            tone.map(style::tone),
            area.width,
        );
        paint::put(buffer, areas::take_top(&mut area, 1), [&title]);
        self.draw_step_axis(buffer, areas::take_bottom(&mut area, 1), run);
        let gutter = areas::take_left(&mut area, GUTTER);
        let frame = Frame {
            window: self.window,
            width: area.width.into(),
            starts_the_run: self.starts_the_run(),
            has_middle: area.height >= 3,
        };
        let Some(stack) = holdings.stack(run, frame) else { return Vec::new() };
        chart::draw_scale(buffer, gutter, &stack.labels);
        self.draw_stack(buffer, area, &stack);
        self.draw_marks(buffer, area, run);

        let parts = holdings.legend(run, step).into_iter();
        let (findings, mut roles): (Vec<_>, Vec<_>) = parts.partition(|part| !matches!(part.0, Part::Role(_)));
        roles.sort_by_key(|part| std::cmp::Reverse(part.1));
        let has_peaks = area.positions().any(|position| buffer[position].symbol().starts_with(PEAK));
        let peaks = Line::from(vec![lines::span(PEAK.to_string(), CALM), lines::span(" peak in step", FAINT)]);
        let entries = |parts: Vec<_>| parts.into_iter().map(|part| self.legend_entry(part));
        entries(findings).chain(has_peaks.then_some(peaks)).chain(entries(roles)).collect()
    }
}
