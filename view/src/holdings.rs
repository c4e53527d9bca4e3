//! The memory of a run over its steps, stacked by what holds it.

use leaktop_protocol::finding::{Finding, Kind, Verdict};
use leaktop_protocol::job;
use leaktop_protocol::peak::Role;
use leaktop_protocol::site::{ADOPTED, Place, SiteId};
use rustc_hash::FxHashSet;

use crate::chart::Frame;
use crate::history::Figure;
use crate::plot::Plot;
use crate::run::Run;
use crate::stack::{Column, Part, Stack};
use crate::unit::Unit;

/// The chart is of one device if the others have less than 1/N of the tensors.
const MINOR_DEVICES: u64 = 100;
/// A chart reads the sites' histories about this often at most. Beyond that, neighbouring columns share a reading.
const MOST_READINGS: usize = 20_000;

/// What the main chart shows.
#[derive(Clone, Debug)]
pub struct Holdings<'a> {
    /// The whole.
    pub plot: Plot<'a>,
    /// Its layers from the bottom up, each with its sites. The one that has none is the rest of the whole.
    layers: Vec<(Part, Option<Vec<SiteId>>)>,
}

impl Run {
    /// The chart of the memory that leaks, or else of the tensors.
    pub fn holdings(&self) -> Holdings<'_> {
        let leaking =
            self.leaks().next().and_then(|finding| Some((self.plot_outside_tensors(finding)?, Part::of(finding))));
        match leaking {
            Some((plot, part)) => Holdings { plot, layers: vec![(part, None)] },
            None => Holdings { plot: self.tensor_plot(), layers: self.tensor_layers() },
        }
    }

    fn plot_outside_tensors(&self, finding: &Finding) -> Option<Plot<'_>> {
        let plot = match finding.kind {
            _ if finding.process != job::Role::Main => self.plot("job memory", Some(Figure::Job), Unit::Bytes),
            Kind::HostGrowth => self.plot("heap", Some(Figure::Heap), Unit::Bytes),
            Kind::DeviceGrowth => self.outside_plot()?,
            _ => return None,
        };
        plot.series.is_some().then_some(plot)
    }

    fn tensor_plot(&self) -> Plot<'_> {
        let main = self.last.as_ref().and_then(|last| {
            let peaks_there = |name: &str| self.peak.as_ref().is_none_or(|peak| peak.device == name);
            let has_all = |bytes: u64| last.bytes.saturating_sub(bytes) <= last.bytes / MINOR_DEVICES;
            last.devices.iter().find(|device| peaks_there(&device.name) && has_all(device.tensor_bytes))
        });
        main.and_then(|device| self.device_plot(device))
            .unwrap_or_else(|| self.plot("memory, all devices", Some(Figure::Bytes), Unit::Bytes))
    }

    /// Samples have no roles, so a line counts towards the one that most of its memory had at the peak.
    fn sites_with(&self, role: Role) -> impl Iterator<Item = SiteId> {
        let lines = self.peak.iter().flat_map(|peak| &peak.sites).filter(move |line| line.role == role);
        lines.flat_map(|line| {
            let sites =
                self.places().get(&Place { library: None, ..line.place.clone() }).into_iter().flatten().copied();
            let is_there = |site: &SiteId| self.sites.get(site).is_some_and(|site| site.library == line.place.library);
            sites.filter(is_there).chain((line.place == Place::default()).then_some(ADOPTED))
        })
    }

    fn tensor_layers(&self) -> Vec<(Part, Option<Vec<SiteId>>)> {
        let mut taken = FxHashSet::default();
        let mut layer = |part, sites: Vec<SiteId>| {
            let sites = Vec::from_iter(sites.into_iter().filter(|&site| taken.insert(site)));
            (!sites.is_empty()).then_some((part, Some(sites)))
        };
        let intended = self.diagnosis.ignored.iter().map(|finding| (Part::Intended, finding));
        let findings = self.leaks().map(|finding| (Part::of(finding), finding)).chain(intended);
        // What piles up within a step is gone by its end.
        let findings = Vec::from_iter(findings.filter(|(_, finding)| !finding.per_pass));
        let members =
            |part| findings.iter().filter(|it| it.0 == part).flat_map(|it| it.1.members.iter().copied()).collect();
        let growing = [Part::Leak, Part::Suspect, Part::Stopped, Part::Intended].map(|part| layer(part, members(part)));
        let named = Part::ROLES.into_iter().take_while(|&role| role != Role::Other);
        let roles = named.map(|role| layer(Part::Role(role), self.sites_with(role).collect()));
        let rest = Some((Part::Role(Role::Other), None));
        roles.chain([rest]).chain(growing.into_iter().rev()).flatten().collect()
    }
}

impl Holdings<'_> {
    fn sites_at(&self, run: &Run, step: u64) -> Vec<f64> {
        self.layers
            .iter()
            .map(|(_, sites)| run.history.site_bytes(sites.as_deref().unwrap_or_default(), step))
            .collect()
    }

    /// The layers' sizes, which add up to `whole`. Those at the top keep theirs if the sites claim more than that.
    fn sizes(&self, mut sizes: Vec<f64>, whole: f64) -> Vec<f64> {
        let mut left = whole;
        for size in sizes.iter_mut().rev() {
            *size = size.min(left);
            left -= *size;
        }
        sizes.iter_mut().zip(&self.layers).filter(|(_, layer)| layer.1.is_none()).for_each(|(size, _)| *size = left);
        sizes
    }

    /// Each layer with its bytes at a step, the topmost first. An empty one is left out, unless it is a finding's.
    pub fn legend(&self, run: &Run, step: u64) -> Vec<(Part, u64)> {
        let Some(whole) = self.plot.series.and_then(|series| series.at(step)) else { return Vec::new() };
        let parts = self.layers.iter().map(|layer| layer.0).zip(self.sizes(self.sites_at(run, step), whole));
        parts
            .rev()
            .filter(|&(part, size)| size > 0.0 || !matches!(part, Part::Role(_)))
            .map(|(part, size)| (part, size as u64))
            .collect()
    }

    /// The same, if the chart is of the accelerator with this name, or of the `host`.
    pub fn layers_on(&self, run: &Run, name: &str, step: u64) -> Vec<(Part, u64)> {
        let device = run.history.device(if name == "host" { "cpu" } else { name });
        let is_there = device.is_some_and(|device| self.plot.peaks == Some(Figure::DevicePeak(device)));
        if is_there { self.legend(run, step) } else { Vec::new() }
    }

    /// Whether the layers are of tensors. If not, the one layer is all of some memory in which something leaks.
    pub fn is_of_tensors(&self) -> bool {
        self.layers.iter().any(|layer| layer.0 == Part::Role(Role::Other))
    }

    /// It starts at zero, unless that would flatten growth. `None` when nothing is known.
    pub fn stack(&self, run: &Run, frame: Frame) -> Option<Stack> {
        let may_grow = run.diagnosis.verdict != Verdict::Healthy
            && run.rate(&self.plot, run.steps()).is_some_and(|rate| rate.0 > 0.0);
        let is_zoomed = may_grow || run.leaks().next().is_some() || !run.diagnosis.ignored.is_empty();
        let chart = match self.is_of_tensors() {
            true => run.chart_from_zero(&self.plot, frame, is_zoomed),
            false => run.chart(&self.plot, frame),
        };
        let sites: usize = self.layers.iter().map(|layer| layer.1.as_ref().map_or(0, Vec::len)).sum();
        let (stride, mut of_sites) = ((sites * frame.width).div_ceil(MOST_READINGS).max(1), Vec::new());
        let mut columns = Vec::new();
        for (index, steps) in frame.window.columns(frame.width).enumerate() {
            let step = steps.to.min(run.steps());
            if index % stride == 0 {
                of_sites = self.sites_at(run, step);
            }
            columns.push(chart.columns[index].map(|extent| {
                let whole = self.plot.series.and_then(|series| series.at(step)).unwrap_or(extent.min);
                let peak = chart.peaks.get(index).copied().flatten().unwrap_or(0.0).max(extent.max);
                Column::of(self.sizes(of_sites.clone(), whole), Some(peak).filter(|&peak| peak > whole))
            }));
        }
        Some(Stack {
            parts: self.layers.iter().map(|layer| layer.0).collect(),
            columns,
            scale: chart.scale?,
            labels: chart.labels,
        })
    }
}
