//! Finds device memory that grows although no tensor has it: in other libraries, or in the allocator's workspaces.

use std::collections::BTreeMap;

use leaktop_protocol::event::{DeviceSample, Sample};
use leaktop_protocol::finding::{Finding, Forecast, Growth, Kind, Note, NoteKind, Status, Withdrawal};
use leaktop_protocol::text::{bytes, signed_bytes};

use crate::conclusions::{Conclusions, first_id};
use crate::floor::{Floor, Trend};

/// Kernels, handles and communicators are loaded in the first steps.
const WARM_UP_STEPS: u64 = 4;
/// The driver hands out 2 MiB at a time, and loads more kernels whenever a new shape comes. That stays below this.
const LEAST_GAIN: f64 = 64.0 * 1024.0 * 1024.0;
/// It also comes ever more rarely, whereas a leak keeps this share of its pace.
const PERSISTENCE: f64 = 0.7;
const MOST_WITHDRAWN: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    /// This process's share, less what its allocator holds.
    Libraries,
    /// What the allocator was asked for, less the tensors.
    Workspaces,
    /// All that is outside the allocator, where the driver will not say whose it is.
    Anybody,
}

impl Part {
    fn of(self, device: &DeviceSample) -> Option<i64> {
        let beyond = |whole: Option<u64>, part: Option<u64>| Some(whole? as i64 - part? as i64);
        match self {
            Self::Libraries => beyond(device.process, device.reserved),
            Self::Workspaces => beyond(device.requested, Some(device.tensor_bytes)),
            Self::Anybody => beyond(device.used, device.reserved).filter(|_| device.process.is_none()),
        }
    }

    /// What happens, and the change to make.
    fn words(self, device: &str) -> (String, &'static str) {
        match self {
            Self::Libraries | Self::Anybody => (
                format!(
                    "This process takes ever more of {device} outside libtorch's allocator, so no tensor explains it. \
                     Another library allocates there, as CuPy, NCCL, TensorRT or an extension's own cudaMalloc do."
                ),
                "Free what that library makes in each step, and make its handles and communicators only once.",
            ),
            Self::Workspaces => (
                format!(
                    "libtorch's allocator hands out ever more of {device} that no tensor has. cuBLAS keeps such a \
                     workspace for each stream and thread that uses it, and extensions can take raw blocks."
                ),
                "Make streams and threads once and use them again, and free the raw blocks that an extension takes.",
            ),
        }
    }
}

#[derive(Debug, Default)]
struct Series {
    floor: Floor,
    latest: i64,
    finding: Option<Finding>,
}

#[derive(Debug, Default)]
pub struct Outside {
    /// By the device's name, since devices come into use in any order.
    series: BTreeMap<(String, Part), Series>,
    last_id: u32,
    pub conclusions: Conclusions,
    /// Workspaces are told from tensors by counting those. This is the step from which there are enough counts.
    counted_from: u64,
}

impl Outside {
    pub fn observe(&mut self, sample: &Sample) {
        for device in sample.devices.iter().filter(|_| sample.step > WARM_UP_STEPS) {
            for part in [Part::Libraries, Part::Workspaces, Part::Anybody] {
                if let Some(value) = part.of(device).filter(|_| part != Part::Workspaces || sample.is_counted()) {
                    let series = self.series.entry((device.name.clone(), part)).or_default();
                    series.floor.observe(sample.step, value);
                    series.latest = value;
                }
            }
        }
    }

    pub fn suspend(&mut self) {
        self.counted_from = u64::MAX;
    }

    pub fn resume(&mut self, counted_from: u64) {
        self.counted_from = counted_from;
        let workspaces = self.series.iter_mut().filter(|((_, part), _)| *part == Part::Workspaces);
        workspaces.for_each(|(_, series)| series.floor = Floor::default());
    }

    pub fn review(&mut self, sample: &Sample, span: u64, seconds_per_step: f64) {
        let Self { series, last_id, conclusions, counted_from } = self;
        let (step, withdrawn) = (sample.step, std::mem::take(&mut conclusions.withdrawn));
        *conclusions = Conclusions { withdrawn, ..Conclusions::default() };
        for (&(ref name, part), series) in series {
            let Some(DeviceSample { room, .. }) = sample.devices.iter().find(|device| device.name == *name) else {
                continue;
            };
            if part == Part::Workspaces && step < *counted_from {
                conclusions.findings.extend(series.finding.clone());
                continue;
            }
            let is_leak = |trend: &Trend| {
                trend.lasting
                    && trend.persistence >= PERSISTENCE
                    && trend.rate * (step - trend.since) as f64 >= LEAST_GAIN
            };
            let Some(trend) = series.floor.trend(step, span).filter(|trend| series.finding.is_some() || is_leak(trend))
            else {
                let reason = || "it has stopped growing".to_owned();
                conclusions.withdrawn.extend(series.finding.take().map(|finding| Withdrawal {
                    finding,
                    step,
                    reason: reason(),
                }));
                continue;
            };
            if part == Part::Anybody {
                let text = format!(
                    "Memory outside libtorch's allocator grows on {name} by {} per step. The driver does not say \
                     whether this process or another takes it.",
                    signed_bytes(trend.rate)
                );
                conclusions.notes.push(Note { kind: NoteKind::NotSeen, text, is_minor: false });
                continue;
            }
            let finding = series.finding.get_or_insert_with(|| {
                *last_id += 1;
                let (explanation, change) = part.words(name);
                Finding {
                    id: first_id::OUTSIDE + *last_id,
                    kind: Kind::DeviceGrowth,
                    status: Status::Growing,
                    since_step: trend.since,
                    confirmed_step: Some(step),
                    advice: format!("{explanation} {change}"),
                    change: change.to_owned(),
                    ..Finding::default()
                }
            });
            finding.growth_per_step = Growth { bytes: trend.rate, ..Growth::default() };
            finding.evidence = vec![format!("{} of {name} has no tensor", bytes(series.latest.max(0) as u64))];
            conclusions.findings.push(finding.clone());
            let steps = room.map(|room| (room as f64 / trend.rate).round());
            let forecast =
                steps.map(|steps| Forecast { memory: name.clone(), steps, seconds: steps * seconds_per_step });
            let forecasts = conclusions.full_in.take().into_iter().chain(forecast);
            conclusions.full_in = forecasts.min_by(|a, b| a.steps.total_cmp(&b.steps));
        }
        conclusions.withdrawn.drain(..conclusions.withdrawn.len().saturating_sub(MOST_WITHDRAWN));
    }

    pub fn heap_bytes(&self) -> usize {
        self.series.values().map(|series| series.floor.heap_bytes()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// The driver is asked every tenth step. `figures` gives what this process, and what others, have outside.
    fn after_400_steps(figures: impl Fn(u64) -> (Option<u64>, u64)) -> Conclusions {
        let mut outside = Outside::default();
        for step in 1..=400 {
            let ((own, others), reserved) = (figures(step / 10 * 10), (100 + step % 7) * MIB);
            let (used, process) = (Some(reserved + own.unwrap_or(0) + others), own.map(|own| own + reserved));
            let device = DeviceSample { reserved: Some(reserved), used, process, ..DeviceSample::default() };
            let sample = Sample { step, devices: vec![device], ..Sample::default() };
            outside.observe(&sample);
            outside.review(&sample, 40, 0.01);
        }
        outside.conclusions
    }

    #[test]
    fn only_this_processs_own_steady_growth_is_a_finding() {
        let own = after_400_steps(|step| (Some(step * MIB), 0));
        assert_eq!((own.findings[0].kind, own.findings[0].growth_per_step.bytes), (Kind::DeviceGrowth, MIB as f64));
        assert_eq!(after_400_steps(|step| (Some(MIB), step * MIB)), Conclusions::default(), "another process");
        assert_eq!(after_400_steps(|step| (Some(step.min(30) * 10 * MIB), 0)), Conclusions::default(), "warm-up");
        let unknown = after_400_steps(|step| (None, step * MIB));
        assert_eq!((unknown.findings.len(), unknown.notes[0].kind), (0, NoteKind::NotSeen));
    }

    #[test]
    fn a_device_keeps_its_history_when_an_earlier_one_comes_into_use() {
        let device = |name: &str, own| DeviceSample {
            name: name.to_owned(),
            reserved: Some(0),
            process: Some(own),
            ..DeviceSample::default()
        };
        let mut outside = Outside::default();
        for step in 1..=210 {
            let late = (step > 200).then(|| device("cuda:0", MIB));
            let devices = late.into_iter().chain([device("cuda:1", step * MIB)]).collect();
            let sample = Sample { step, devices, ..Sample::default() };
            outside.observe(&sample);
            outside.review(&sample, 40, 0.01);
        }
        let Conclusions { findings, withdrawn, .. } = outside.conclusions;
        assert_eq!((findings.len(), withdrawn.len()), (1, 0));
        assert_eq!(findings[0].evidence, ["210 MiB of cuda:1 has no tensor"]);
    }
}
