//! Finds device memory that grows although no tensor has it: in other libraries, or in the allocator's workspaces.

use std::collections::BTreeMap;

use leaktop_protocol::event::{DeviceSample, Sample};
use leaktop_protocol::finding::{Finding, Kind, Note, NoteKind};
use leaktop_protocol::text::{bytes, signed_bytes};

use crate::cases::{Described, Description, Sign, Stage};
use crate::policy::device::{LEAK_BYTES, WARM_UP_STEPS};
use crate::policy::pace::PERSISTENCE;
use crate::series::{Floor, Level, Pace};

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
                    "This process uses more and more memory on {device} outside libtorch's allocator, so no tensor \
                     explains it. Another library allocates it, such as CuPy, NCCL, TensorRT or an extension that \
                     calls cudaMalloc."
                ),
                "Free what that library allocates in each step, and create its handles and communicators only once.",
            ),
            Self::Workspaces => (
                format!(
                    "libtorch's allocator hands out more and more memory on {device} that belongs to no tensor. \
                     cuBLAS keeps such a workspace for each stream and thread that uses it, and extensions can take \
                     raw blocks."
                ),
                "Create streams and threads once and reuse them, and free the raw blocks that an extension takes.",
            ),
        }
    }
}

/// The floors of what each device has in use beyond its tensors.
#[derive(Debug, Default)]
pub struct DeviceSeries {
    /// With the latest value, by the device's name, since devices come into use in any order.
    floors: BTreeMap<String, BTreeMap<Part, (Floor, i64)>>,
    pub notes: Vec<Note>,
}

impl DeviceSeries {
    pub fn observe(&mut self, sample: &Sample) {
        for device in sample.devices.iter().filter(|_| sample.step > WARM_UP_STEPS) {
            if !self.floors.contains_key(&device.name) {
                self.floors.insert(device.name.clone(), BTreeMap::new());
            }
            let Some(floors) = self.floors.get_mut(&device.name) else { continue };
            for part in [Part::Libraries, Part::Workspaces, Part::Anybody] {
                if let Some(value) = part.of(device) {
                    let (floor, latest) = floors.entry(part).or_default();
                    floor.observe(sample.step, value);
                    *latest = value;
                }
            }
        }
    }

    /// The state of each series.
    pub fn review(&mut self, step: u64, span: u64) -> Vec<Described> {
        self.notes.clear();
        let mut all = Vec::new();
        let parts = self.floors.iter().flat_map(|(device, floors)| floors.iter().map(move |part| (device, part)));
        for (device, (part, (floor, latest))) in parts {
            let trend = floor.trend(step, span).filter(|trend| trend.lasting && trend.persistence >= PERSISTENCE);
            let gain = trend.map_or(0.0, |trend| trend.rate * (step - trend.since) as f64);
            let trend = trend.filter(|_| 2.0 * gain >= LEAK_BYTES);
            if *part == Part::Anybody {
                self.notes.extend(trend.map(|trend| {
                    let text = format!(
                        "Memory outside libtorch's allocator grows on {device} by {} per step. The driver does not \
                         say whether this process or another takes it.",
                        signed_bytes(trend.rate)
                    );
                    Note { kind: NoteKind::NotSeen, text, is_minor: false }
                }));
            } else {
                let growth = trend.map(|trend| {
                    let (explanation, change) = part.words(device);
                    let evidence = vec![format!("{} on {device} belongs to no tensor", bytes((*latest).max(0) as u64))];
                    let (kind, change) = (Kind::DeviceGrowth, change.to_owned());
                    Description {
                        pace: Pace::of_bytes(trend.rate, trend),
                        stage: if gain >= LEAK_BYTES { Stage::Leak } else { Stage::Unproven(Sign::Small) },
                        memory: device.clone(),
                        words: Finding { kind, explanation, change, evidence, ..Finding::default() },
                    }
                });
                all.push(Described {
                    name: format!("{device} {part:?}"),
                    level: Level { step, bytes: *latest as f64 },
                    growth,
                });
            }
        }
        all
    }

    pub fn heap_bytes(&self) -> usize {
        self.floors.values().flat_map(BTreeMap::values).map(|(floor, _)| floor.heap_bytes()).sum()
    }
}
