//! A run's present figures under stable names, for dashboards and for the program's own logger.

pub mod prometheus;
pub mod tensorboard;

use leaktop_protocol::event::{DeviceSample, Sample};
use leaktop_protocol::finding::Diagnosis;

use crate::run::Run;

/// One figure.
#[derive(Clone, Debug, PartialEq)]
pub struct Metric {
    /// Such as `tensor_bytes`. It ends with its unit, as Prometheus asks.
    pub name: &'static str,
    /// What it is, in a sentence.
    pub help: &'static str,
    /// `None` for a figure of the whole process.
    pub device: Option<String>,
    /// The figure.
    pub value: f64,
}

impl Metric {
    /// `leaktop/tensor_bytes` or `leaktop/cuda:0/allocated_bytes`, as experiment trackers group their charts.
    pub fn tag(&self) -> String {
        match &self.device {
            Some(device) => format!("leaktop/{device}/{}", self.name),
            None => format!("leaktop/{}", self.name),
        }
    }
}

/// What the figures are read from.
#[derive(Clone, Copy, Debug)]
pub struct State<'a> {
    /// The last step.
    pub sample: &'a Sample,
    /// The latest diagnosis.
    pub diagnosis: &'a Diagnosis,
    /// The most that has been in use so far.
    pub peak: Option<u64>,
    /// The host memory of the process and its descendants.
    pub job: Option<u64>,
}

type Row = (&'static str, Option<f64>, &'static str);

fn known(figure: impl Into<Option<u64>>) -> Option<f64> {
    figure.into().map(|figure| figure as f64)
}

fn of_device(device: &DeviceSample) -> [Row; 7] {
    [
        ("tensor_bytes", known(device.tensor_bytes), "The device's live tensors at the end of the last step"),
        ("step_peak_bytes", known(device.peak), "The most that was in use on the device during the last step"),
        ("allocated_bytes", known(device.allocated), "The allocator's blocks that are in use"),
        ("reserved_bytes", known(device.reserved), "What the allocator holds, its cache included"),
        ("room_bytes", known(device.room), "How much more this process's tensors could take of the device"),
        ("used_bytes", known(device.used), "What all processes use of the device"),
        ("total_bytes", known(device.total), "The size of the device"),
    ]
}

impl State<'_> {
    /// The figures that are known. One that is not is left out, and never given as 0.
    pub fn metrics(self) -> Vec<Metric> {
        let Self { sample, diagnosis, peak, job } = self;
        let leaks = diagnosis.findings.iter().filter(|finding| finding.is_growing()).count();
        let full_in = diagnosis.full_in.as_ref().map(|forecast| forecast.seconds);
        let own = [
            ("step", known(sample.step), "The steps completed"),
            ("step_seconds", Some(sample.ms / 1e3), "The time that the last step took"),
            ("tensors", known(sample.tensors), "The live tensors at the end of the last step"),
            ("tensor_bytes", known(sample.bytes), "Their memory, on all devices"),
            ("graph_nodes", known(sample.nodes), "The live autograd nodes at the end of the last step"),
            ("peak_bytes", known(peak), "The most that has been in use on the busiest device"),
            ("resident_bytes", known(sample.rss), "The resident memory of the training process"),
            ("job_bytes", known(job), "The host memory of the training process with its workers and children"),
            ("leaks", Some(leaks as f64), "The confirmed leaks that are still growing"),
            ("suspects", Some(diagnosis.suspects.len() as f64), "Growth that is neither confirmed nor cleared"),
            (
                "growth_per_step_bytes",
                Some(diagnosis.growth_per_step.bytes),
                "What the leaks, or else the suspects, add in a step",
            ),
            ("full_in_seconds", full_in, "The time until that growth fills a device or the host"),
        ];
        let devices = sample.devices.iter().flat_map(|device| of_device(device).map(|row| (Some(&device.name), row)));
        let all = own.into_iter().map(|row| (None, row)).chain(devices);
        all.filter_map(|(device, (name, value, help))| {
            Some(Metric { name, help, device: device.cloned(), value: value? })
        })
        .collect()
    }
}

impl Run {
    /// Its figures as of the last step. There are none before the first.
    pub fn metrics(&self) -> Vec<Metric> {
        let (diagnosis, peak, job) = (&self.diagnosis, self.true_peak_bytes(), self.job.as_ref().map(|job| job.bytes));
        self.last.as_ref().map(|sample| State { sample, diagnosis, peak, job }.metrics()).unwrap_or_default()
    }
}
