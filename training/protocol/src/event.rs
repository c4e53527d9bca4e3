//! The stream that a training process sends. The wire format is the recording format.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{AddAssign, SubAssign};

use serde::{Deserialize, Deserializer, Serialize};

use crate::failure;
use crate::finding::Diagnosis;
use crate::job::Job;
use crate::peak::{Oom, Peak, Progress};
use crate::site::{Site, SiteId};
use crate::timeline::StepTimeline;

/// One message. Samples may be dropped on the way; nothing else is lost for good.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// The first event of a process.
    Start(Start),
    /// Defines a site. It may come after the first sample that mentions the site.
    Site(Site),
    /// A step has ended.
    Sample(Sample),
    /// A long step is still going on. It may be dropped, as a sample may.
    Progress(Progress),
    /// Replaces the previous peak.
    Peak(Box<Peak>),
    /// Replaces the previous one. While the peak keeps rising, it comes less often than that.
    Timeline(Box<StepTimeline>),
    /// The job's processes, on a clock. It may be dropped, as a sample may.
    Job(Job),
    /// Replaces the previous diagnosis.
    Diagnosis(Box<Diagnosis>),
    /// Training is now held, or goes on.
    Paused {
        /// Whether it is held.
        paused: bool,
    },
    /// Something that the user must hear once, such as a fix that turned out to matter.
    Warning {
        /// One or two sentences.
        text: String,
    },
    /// The last event of a process.
    End(End),
    /// An event of a later release.
    #[serde(other)]
    Unknown,
}

/// The language of the watched program, in which advice is given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    /// tch.
    #[default]
    Rust,
    /// PyTorch.
    Python,
}

/// Who is being watched.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Start {
    /// The scenario, script or executable.
    pub program: String,
    /// What it is written in.
    pub language: Language,
    /// The process.
    pub pid: u32,
    /// Its rank in a torch.distributed job.
    pub rank: Option<u32>,
    /// The version of libtorch.
    pub torch: String,
}

/// Live objects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    /// Tensors that operators returned.
    pub tensors: u64,
    /// Bytes of distinct storages.
    pub bytes: u64,
    /// Autograd nodes.
    pub nodes: u64,
}

impl AddAssign for Counts {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.tensors = self.tensors.saturating_add(other.tensors);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.nodes = self.nodes.saturating_add(other.nodes);
    }
}

impl SubAssign for Counts {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        self.tensors = self.tensors.saturating_sub(other.tensors);
        self.bytes = self.bytes.saturating_sub(other.bytes);
        self.nodes = self.nodes.saturating_sub(other.nodes);
    }
}

/// What one site has alive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SiteCounts {
    /// Which site.
    pub site: SiteId,
    /// Its live tensors.
    pub tensors: u64,
    /// The bytes of its live storages.
    pub bytes: u64,
    /// Its live autograd nodes.
    pub nodes: u64,
}

impl SiteCounts {
    /// The figures without the site.
    pub fn counts(&self) -> Counts {
        Counts { tensors: self.tensors, bytes: self.bytes, nodes: self.nodes }
    }
}

/// Whether a step was traced, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tracing {
    /// It was not, so its totals are the counters' and the sites' counts stand as they were.
    Off,
    /// From the moment at which it turned out unusual.
    Spot,
    /// Since the diagnosis has a use for that.
    On,
    /// At the user's wish.
    Held,
    /// It was not, and no counts were taken. Only recordings of format 1 have such steps.
    Uncounted,
}

impl Tracing {
    /// Whether the step was traced from its start.
    pub fn is_whole(self) -> bool {
        matches!(self, Self::On | Self::Held)
    }
}

/// A count that was not taken is `null` in format 1. [`Sample::is_counted`] tells that from 0.
fn count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or(0))
}

/// The state at the end of a step. Every figure is a running total, and `None` is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sample {
    /// Steps completed, so the first sample has 1.
    pub step: u64,
    /// Seconds since the monitor started.
    pub time: f64,
    /// How long this step took, without pauses.
    pub ms: f64,
    /// Live tensors.
    #[serde(deserialize_with = "count")]
    pub tensors: u64,
    /// Bytes of distinct live storages, on all devices.
    #[serde(deserialize_with = "count")]
    pub bytes: u64,
    /// Live autograd nodes.
    #[serde(deserialize_with = "count")]
    pub nodes: u64,
    /// Nodes that backward ran in this step.
    #[serde(deserialize_with = "count")]
    pub backward_nodes: u64,
    /// The process's resident memory.
    pub rss: Option<u64>,
    /// Bytes in use on the process's heap, at the latest reading.
    pub heap: Option<u64>,
    /// Host memory that the process can still take, within its cgroup's limit.
    pub host_free: Option<u64>,
    /// The latest value of each of the user's scalars. `None` is a value that is not finite.
    pub scalars: BTreeMap<String, Option<f64>>,
    /// Every device that has held a tensor, accelerators first.
    pub devices: Vec<DeviceSample>,
    /// The sites whose counts changed since the last sample that was sent; now and then, all of them.
    pub sites: Vec<SiteCounts>,
    /// A digest of the parameters that got a gradient in this step. Only lanes of a comparison take it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// Samples dropped so far because the viewer was behind.
    pub dropped: u64,
    /// `None` in a recording of format 1 whose every step was traced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracing: Option<Tracing>,
}

impl Sample {
    /// Whether its counts were taken. If not, they mean nothing.
    pub fn is_counted(&self) -> bool {
        self.tracing != Some(Tracing::Uncounted)
    }
}

/// The memory of one device, in bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceSample {
    /// `cpu` or `cuda:0`.
    pub name: String,
    /// Distinct live storages.
    #[serde(deserialize_with = "count")]
    pub tensor_bytes: u64,
    /// What the program asked of the allocator.
    pub requested: Option<u64>,
    /// The same, rounded up to the allocator's blocks.
    pub allocated: Option<u64>,
    /// What the allocator holds, its cache included.
    pub reserved: Option<u64>,
    /// What all processes use of the device, from NVML.
    pub used: Option<u64>,
    /// The device's size, from NVML.
    pub total: Option<u64>,
    /// This process's share of `used`, from NVML.
    pub process: Option<u64>,
    /// The most that was in use during the step: requested bytes on an accelerator, and tensors on the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak: Option<u64>,
    /// How much more this process's tensors could take of an accelerator, within its memory fraction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub room: Option<u64>,
    /// Of the host: the pinned memory that libtorch holds, its cache included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned: Option<u64>,
    /// Of the host: the part of `tensor_bytes` that is in shared memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared: Option<u64>,
}

impl DeviceSample {
    /// What the allocator holds beyond the tensors: free blocks, rounding and workspaces.
    pub fn cache(&self) -> Option<u64> {
        Some(self.reserved?.saturating_sub(self.tensor_bytes))
    }

    /// What is used outside the allocator: the CUDA context and other processes.
    pub fn other(&self) -> Option<u64> {
        Some(self.used?.saturating_sub(self.reserved?))
    }
}

/// How a run ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    /// The program came to its end.
    #[default]
    Finished,
    /// The user, a scheduler or the demo's memory guard stopped it.
    Stopped,
    /// It panicked, raised an exception or exited with an error.
    Failed,
    /// A device ran out of memory.
    OutOfMemory,
    /// It vanished: SIGKILL or a crash.
    Killed,
}

impl Ending {
    /// Whether the run neither came to its end nor was asked to stop.
    pub fn is_death(self) -> bool {
        !matches!(self, Self::Finished | Self::Stopped)
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Finished => "finished",
            Self::Stopped => "stopped",
            Self::Failed => "failed",
            Self::OutOfMemory => "out-of-memory",
            Self::Killed => "killed",
        })
    }
}

/// The end of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct End {
    /// How it ended.
    pub ended: Ending,
    /// Why, in a few sentences: an error's type and place, the signal, or what filled the device.
    pub reason: Option<String>,
    /// What it died of, if that was memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oom: Option<Oom>,
    /// The fatal error, and those that it was raised from. They are for the probe, and are never written.
    #[serde(skip)]
    pub errors: Vec<failure::Error>,
}

impl End {
    /// An ending with no post-mortem.
    pub fn new(ended: Ending, reason: Option<String>) -> Self {
        Self { ended, reason, oom: None, errors: Vec::new() }
    }
}
