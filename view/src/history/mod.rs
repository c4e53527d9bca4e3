//! The past of one run: its figures and its sites, step by step, in bounded memory.

mod series;
mod series_set;

use leaktop_protocol::event::{Counts, Sample};
use leaktop_protocol::finding::Growth;
use leaktop_protocol::job::Job;
use leaktop_protocol::site::{MAX_SITES, SiteId};

pub use series::{Extent, Series};
use series_set::SeriesSet;

/// Scalars and devices beyond this many of each show their latest value only.
const MAX_NAMES: usize = 32;
const MIB: usize = 1 << 20;

/// How much of the past is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Detail {
    /// Enough for charts, at a cost that a training process does not notice.
    #[default]
    Live,
    /// Enough to zoom into a recording.
    Recorded,
}

/// A figure that has a history. Scalars and devices are numbered by [`History::scalar`] and [`History::device`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Figure {
    /// Live tensors.
    Tensors,
    /// Bytes of live storages, on all devices.
    Bytes,
    /// Live autograd nodes.
    Nodes,
    /// The size of the graph that backward ran on.
    BackwardNodes,
    /// Time per step.
    Millis,
    /// Resident memory.
    Rss,
    /// Bytes in use on the heap.
    Heap,
    /// The memory of all the job's processes.
    Job,
    /// One of the user's scalars.
    Scalar(usize),
    /// Bytes of live storages on one device.
    DeviceTensors(usize),
    /// What the allocator was asked for on one device. It stands in for counts that an old recording lacks.
    DeviceRequested(usize),
    /// What the allocator holds of one device.
    DeviceReserved(usize),
    /// What all processes use of one device.
    DeviceUsed(usize),
    /// What this process uses of one device.
    DeviceProcess(usize),
    /// The most that was in use on one device during a step.
    DevicePeak(usize),
}

impl Figure {
    /// Whether only a step that is traced has it.
    pub fn is_count(self) -> bool {
        matches!(self, Self::Tensors | Self::Bytes | Self::Nodes | Self::BackwardNodes | Self::DeviceTensors(_))
    }

    fn slot(self) -> usize {
        let numbered = |number: usize, part: usize| 8 + number * 7 + part;
        match self {
            Self::Tensors => 0,
            Self::Bytes => 1,
            Self::Nodes => 2,
            Self::BackwardNodes => 3,
            Self::Millis => 4,
            Self::Rss => 5,
            Self::Heap => 6,
            Self::Job => 7,
            Self::Scalar(number) => numbered(number, 0),
            Self::DeviceTensors(number) => numbered(number, 1),
            Self::DeviceReserved(number) => numbered(number, 2),
            Self::DeviceUsed(number) => numbered(number, 3),
            Self::DeviceProcess(number) => numbered(number, 4),
            Self::DevicePeak(number) => numbered(number, 5),
            Self::DeviceRequested(number) => numbered(number, 6),
        }
    }
}

/// Every sample of a run, as series.
#[derive(Debug)]
pub struct History {
    detail: Detail,
    figures: SeriesSet,
    /// Three series per site: tensors, bytes, nodes.
    sites: SeriesSet,
    scalars: Vec<String>,
    devices: Vec<String>,
    first_step: Option<u64>,
}

impl Default for History {
    fn default() -> Self {
        Self::new(Detail::Live)
    }
}

impl History {
    pub(crate) fn new(detail: Detail) -> Self {
        let (figures, sites) = match detail {
            Detail::Live => (SeriesSet::new(2_048, 2 * MIB), SeriesSet::new(512, 4 * MIB)),
            Detail::Recorded => (SeriesSet::new(65_536, 24 * MIB), SeriesSet::new(65_536, 48 * MIB)),
        };
        Self { detail, figures, sites, scalars: Vec::new(), devices: Vec::new(), first_step: None }
    }

    /// The ranks of a recorded job split one budget, so that a large job opens in the memory of a small one.
    pub(crate) fn share_among(&mut self, runs: usize) {
        if self.detail == Detail::Recorded {
            self.figures.set_budget((24 * MIB / runs).max(MIB / 4));
            self.sites.set_budget((48 * MIB / runs).max(MIB / 4));
        }
    }

    pub(crate) fn record(&mut self, sample: &Sample) {
        let step = sample.step;
        self.first_step.get_or_insert(step);
        let known = |value: Option<u64>| value.map_or(f64::NAN, |value| value as f64);
        let count = |value: u64| known(sample.is_counted().then_some(value));
        let mut push = |figure: Figure, value| self.figures.push(figure.slot(), step, value);
        push(Figure::Tensors, count(sample.tensors));
        push(Figure::Bytes, count(sample.bytes));
        push(Figure::Nodes, count(sample.nodes));
        push(Figure::BackwardNodes, count(sample.backward_nodes));
        push(Figure::Millis, sample.ms);
        push(Figure::Rss, known(sample.rss));
        push(Figure::Heap, known(sample.heap));
        for (name, value) in &sample.scalars {
            if let Some(number) = number_of(&mut self.scalars, name) {
                push(Figure::Scalar(number), value.unwrap_or(f64::NAN));
            }
        }
        for device in &sample.devices {
            if let Some(number) = number_of(&mut self.devices, &device.name) {
                push(Figure::DeviceTensors(number), count(device.tensor_bytes));
                push(Figure::DeviceReserved(number), known(device.reserved));
                push(Figure::DeviceUsed(number), known(device.used));
                push(Figure::DeviceProcess(number), known(device.process));
                push(Figure::DevicePeak(number), known(device.peak));
                if sample.tracing.is_some() && device.requested.is_some() {
                    push(Figure::DeviceRequested(number), known(device.requested));
                }
            }
        }
        for site in sample.sites.iter().filter(|site| (site.site as usize) < MAX_SITES) {
            for (part, value) in [site.tensors, site.bytes, site.nodes].into_iter().enumerate() {
                self.sites.push(site.site as usize * 3 + part, step, value as f64);
            }
        }
    }

    pub(crate) fn record_job(&mut self, job: &Job) {
        self.figures.push(Figure::Job.slot(), job.step, job.bytes as f64);
    }

    /// The step of the first sample.
    pub fn first_step(&self) -> Option<u64> {
        self.first_step
    }

    /// The number of the scalar with this name.
    pub fn scalar(&self, name: &str) -> Option<usize> {
        self.scalars.iter().position(|known| known == name)
    }

    /// The number of the device with this name.
    pub fn device(&self, name: &str) -> Option<usize> {
        self.devices.iter().position(|known| known == name)
    }

    /// The series of a figure, once there is a sample.
    pub fn series(&self, figure: Figure) -> Option<&Series> {
        self.figures.get(figure.slot())
    }

    /// The sums over `sites` of what `read` makes of their tensors, bytes and nodes.
    fn sum_sites(&self, sites: &[SiteId], read: impl Fn(&Series) -> f64) -> [f64; 3] {
        [0, 1, 2].map(|part| {
            let series = sites.iter().filter_map(|&site| self.sites.get(site as usize * 3 + part));
            series.fold(0.0, |sum, series| sum + read(series))
        })
    }

    /// What these sites had alive at a step.
    pub fn site_counts(&self, sites: &[SiteId], step: u64) -> Counts {
        let [tensors, bytes, nodes] = self.sum_sites(sites, |series| series.at(step).unwrap_or(0.0));
        Counts { tensors: tensors as u64, bytes: bytes as u64, nodes: nodes as u64 }
    }

    /// The same for their bytes alone.
    pub(crate) fn site_bytes(&self, sites: &[SiteId], step: u64) -> f64 {
        sites
            .iter()
            .filter_map(|&site| self.sites.get(site as usize * 3 + 1)?.at(step))
            .fold(0.0, |sum, bytes| sum + bytes)
    }

    /// The steps at which a site's counts have changed, in no order.
    pub(crate) fn site_steps(&self, site: SiteId) -> impl Iterator<Item = u64> {
        (0..3).filter_map(move |part| self.sites.get(site as usize * 3 + part)).flat_map(Series::steps)
    }

    /// The slopes of the floors of these sites over `from..=to`.
    pub fn site_slopes(&self, sites: &[SiteId], from: u64, to: u64) -> Growth {
        let from = from.max(self.first_step.unwrap_or(0));
        let [tensors, bytes, nodes] = self.sum_sites(sites, |series| series.slope_from_zero(from, to));
        Growth { bytes, tensors, nodes }
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        let names = self.scalars.iter().chain(&self.devices).map(|name| name.capacity() + size_of::<String>());
        self.figures.heap_bytes() + self.sites.heap_bytes() + names.sum::<usize>()
    }
}

/// The number of a name, which is added if it is new and there is room. There is always room for the loss.
fn number_of(names: &mut Vec<String>, name: &str) -> Option<usize> {
    names.iter().position(|known| known == name).or_else(|| {
        (names.len() < MAX_NAMES || name == "loss").then(|| {
            names.push(name.to_owned());
            names.len() - 1
        })
    })
}
