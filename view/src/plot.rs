//! What the charts of the screen and of the HTML report show: which figures, over which steps.

use leaktop_protocol::event::DeviceSample;
use leaktop_protocol::finding::{Finding, Kind, Status};
use leaktop_protocol::job::Role;
use leaktop_protocol::text::{NOT_TAKEN, UNKNOWN};

use crate::headline::Tone;
use crate::history::{Extent, Figure, Series};
use crate::run::Run;
use crate::unit::Unit;

/// One chart of a run.
#[derive(Clone, Debug)]
pub struct Plot<'a> {
    /// Its title.
    pub label: String,
    /// What it draws. `None` when the run has no such figure.
    pub figure: Option<Figure>,
    /// The same, once there is a sample.
    pub series: Option<&'a Series>,
    /// The peaks inside each step, which are drawn above it.
    pub peaks: Option<Figure>,
    /// How its values are written.
    pub unit: Unit,
    /// What stands for a value that is missing.
    missing: &'static str,
}

impl Plot<'_> {
    /// Its value at a step, in words.
    pub fn value(&self, step: u64) -> String {
        self.series.and_then(|series| series.at(step)).map_or(self.missing.to_owned(), |value| self.unit.value(value))
    }

    /// Whether a finding's growth is part of this figure.
    fn shows(&self, finding: &Finding) -> bool {
        let Finding { kind, process, growth_per_step: growth, per_pass, .. } = *finding;
        match self.figure {
            Some(Figure::Job) => process != Role::Main,
            _ if process != Role::Main || per_pass => false,
            Some(Figure::Heap | Figure::Rss) => kind == Kind::HostGrowth,
            Some(Figure::DeviceProcess(_) | Figure::DeviceUsed(_)) => kind == Kind::DeviceGrowth,
            _ if matches!(kind, Kind::HostGrowth | Kind::DeviceGrowth) => false,
            Some(Figure::Nodes) => growth.nodes > 0.0,
            Some(Figure::Tensors) => growth.tensors > 0.0,
            Some(Figure::Bytes) => growth.bytes > 0.0,
            _ => false,
        }
    }

    /// The range to draw. It starts at the floor and not at zero, so that a slow leak on a large base shows.
    pub fn scale(&self, columns: &[Option<Extent>], starts_the_run: bool) -> Option<Extent> {
        let from = |first: usize| columns.iter().skip(first).flatten().copied().reduce(Extent::join);
        let all = from(0)?;
        // Warm-up would squash the rest: memory jumps from next to nothing, and the first step is slow.
        let warm = from(usize::from(starts_the_run)).unwrap_or(all);
        let squashed = all.max - all.min > 2.0 * (warm.max - warm.min);
        Some(match self.unit {
            // Jitter in the time of a step is no news.
            Unit::Millis => Extent { min: warm.min.min(warm.max / 2.0), max: warm.max },
            Unit::Count | Unit::Bytes if squashed => Extent { min: warm.min, max: all.max },
            _ => all,
        })
    }
}

/// The steps that a chart spans, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The first.
    pub from: u64,
    /// The last, never before `from`.
    pub to: u64,
}

impl Window {
    /// All the steps of these runs.
    pub fn over(runs: &[Run]) -> Self {
        let from = runs.iter().filter_map(|run| run.history.first_step()).min().unwrap_or(1);
        Self { from, to: runs.iter().map(Run::steps).fold(from, u64::max) }
    }

    fn steps(self) -> u128 {
        u128::from(self.to - self.from) + 1
    }

    /// The steps of each of `count` columns. With fewer steps than columns, a step takes several.
    pub fn columns(self, count: usize) -> impl Iterator<Item = Self> {
        let edge = move |column: usize| column as u128 * self.steps() / count as u128;
        (0..count).map(move |column| {
            let (start, end) = (edge(column), edge(column + 1));
            Self { from: self.from + start as u64, to: self.from + (end.max(start + 1) - 1) as u64 }
        })
    }

    /// The last of `count` columns that shows a step.
    pub fn column_of(self, step: u64, count: usize) -> Option<usize> {
        let shown = count > 0 && (self.from..=self.to).contains(&step);
        shown.then(|| (((u128::from(step - self.from) + 1) * count as u128 - 1) / self.steps()) as usize)
    }
}

impl Run {
    /// A chart of one figure.
    pub fn plot(&self, label: &str, figure: Option<Figure>, unit: Unit) -> Plot<'_> {
        let series = figure.and_then(|figure| self.history.series(figure));
        let missing = match figure {
            None => "not recorded",
            Some(figure) if figure.is_count() && self.has_gaps => NOT_TAKEN,
            Some(_) => UNKNOWN,
        };
        Plot { label: label.to_owned(), figure, series, peaks: None, unit, missing }
    }

    /// The chart of the scalar `loss`, or failing that of the first scalar.
    pub fn loss_plot(&self) -> Plot<'_> {
        let first = self.last.as_ref().and_then(|sample| sample.scalars.keys().next());
        let name = first.filter(|_| self.history.scalar("loss").is_none()).map_or("loss", String::as_str);
        self.plot(name, self.history.scalar(name).map(Figure::Scalar), Unit::Scalar)
    }

    /// The charts that the same step of different runs can be compared by.
    pub fn shared_plots(&self) -> [Plot<'_>; 4] {
        [
            self.plot("memory", Some(Figure::Bytes), Unit::Bytes),
            self.plot("nodes", Some(Figure::Nodes), Unit::Count),
            self.loss_plot(),
            self.plot("tensors", Some(Figure::Tensors), Unit::Count),
        ]
    }

    /// What one device holds at each step's end, under its peaks.
    pub(crate) fn device_plot(&self, device: &DeviceSample) -> Option<Plot<'_>> {
        let number = self.history.device(&device.name)?;
        let is_live = self.has_gaps && device.requested.is_some();
        let figure = if is_live { Figure::DeviceRequested(number) } else { Figure::DeviceTensors(number) };
        let held = self.plot(&format!("{} memory", device.name), Some(figure), Unit::Bytes);
        Some(Plot { peaks: Some(Figure::DevicePeak(number)), ..held })
    }

    /// The charts that go beside the `main` one: those that grow, and then the most telling.
    pub fn plots_beside(&self, main: &Plot) -> Vec<Plot<'_>> {
        let loss = self.loss_plot();
        let mut plots =
            Vec::from_iter(self.has_had_children.then(|| self.plot("job memory", Some(Figure::Job), Unit::Bytes)));
        plots.extend([
            self.plot("graph nodes", Some(Figure::Nodes), Unit::Count),
            loss.clone(),
            self.plot("tensors", Some(Figure::Tensors), Unit::Count),
            self.plot("step time", Some(Figure::Millis), Unit::Millis),
            self.plot("RSS", Some(Figure::Rss), Unit::Bytes),
            self.plot("heap", Some(Figure::Heap), Unit::Bytes),
            self.plot("backward graph", Some(Figure::BackwardNodes), Unit::Count),
        ]);
        if self.leaks().next().is_none() {
            // With nothing growing the counts are level, and say least.
            plots.sort_by_key(|plot| plot.unit == Unit::Count);
        }
        plots.extend(self.outside_plot());
        plots.extend(self.last.iter().flat_map(|sample| &sample.devices).filter_map(|device| self.device_plot(device)));
        let names = self.last.iter().flat_map(|sample| sample.scalars.keys()).filter(|name| **name != loss.label);
        let scalars = names.filter_map(|name| Some((name, Figure::Scalar(self.history.scalar(name)?))));
        plots.extend(scalars.map(|(name, figure)| self.plot(name, Some(figure), Unit::Scalar)));
        plots.retain(|plot| plot.figure != main.figure);
        // An old recording of light mode has its counts only now and then. The order ignores the present rate, so that
        // the charts stay where they are when a fix is switched on.
        let is_sparse = |plot: &Plot| self.has_gaps && plot.figure.is_some_and(Figure::is_count);
        plots.sort_by_key(|plot| (is_sparse(plot), !self.diagnosis.findings.iter().any(|finding| plot.shows(finding))));
        plots
    }

    /// How a chart stands out: by the finding that it shows, while it grows. `None` for one that should recede.
    pub fn plot_tone(&self, plot: &Plot, step: u64) -> Option<Tone> {
        let rate = self.rate(plot, step).map_or(0.0, |(rate, _)| rate);
        // Which of the memories a leak's tensors fill shows only in their rates.
        let keeps_pace = |finding: &Finding| {
            plot.unit == Unit::Bytes
                && finding.is_growing()
                && (1.0..2.0 * rate).contains(&finding.growth_per_step.bytes)
        };
        let shown = self.leaks().filter(|finding| plot.shows(finding) || keeps_pace(finding));
        let (finding, grows) = (shown.min_by_key(|finding| finding.status == Status::Stopped)?, rate > 0.0);
        (grows || finding.status == Status::Stopped).then(|| self.finding_tone(finding))
    }

    /// What the driver says is in use, once that is found to grow outside the allocator.
    pub(crate) fn outside_plot(&self) -> Option<Plot<'_>> {
        self.leaks().find(|finding| finding.kind == Kind::DeviceGrowth)?;
        let plots = self.last.as_ref()?.devices.iter().filter(|device| device.used.is_some()).filter_map(|device| {
            let figure = if device.process.is_some() { Figure::DeviceProcess } else { Figure::DeviceUsed };
            let figure = figure(self.history.device(&device.name)?);
            Some(self.plot(&format!("{} in all", device.name), Some(figure), Unit::Bytes))
        });
        plots.max_by_key(|plot| self.rate(plot, self.steps()).map(|(rate, _)| rate as u64))
    }

    /// The floor and peak of each column of a chart. Steps that the run has not reached are gaps.
    pub fn columns(&self, plot: &Plot, window: Window, count: usize) -> Vec<Option<Extent>> {
        let column = |steps: Window| plot.series.filter(|_| steps.from <= self.steps())?.extent(steps.from, steps.to);
        window.columns(count).map(column).collect()
    }

    /// How fast a chart's floor rises at a step, as a number and in words. `None` where growth is no leak.
    pub fn rate(&self, plot: &Plot, step: u64) -> Option<(f64, String)> {
        let growth = plot.series?.slope(self.slope_start(step), step)?;
        Some((growth, plot.unit.change(growth)?))
    }
}
