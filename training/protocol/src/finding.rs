//! The diagnosis as data. The screen, the log and the reports all show these words.

use serde::{Deserialize, Serialize};

use crate::command::{CommandId, FixKind};
use crate::job::Role;
use crate::names::named_enum;
use crate::site::{Place, SiteId};

named_enum! {
    /// The answer to "does it leak?".
    Verdict {
        /// Too few steps have run to say.
        #[default]
        TooEarly = "too-early",
        /// Nothing grows, or what grows has been measured to be harmless.
        Healthy = "healthy",
        /// Something grows that has been shown neither to leak nor to be harmless.
        Growing = "growing",
        /// There is a confirmed finding, even if a fix has stopped it.
        Leak = "leak",
    }
}

named_enum! {
    /// How a leak works.
    Kind {
        /// One graph grows across steps.
        GraphChain = "graph-chain",
        /// Separate graphs are kept.
        GraphRetained = "graph-retained",
        /// A graph owns itself.
        GraphCycle = "graph-cycle",
        /// Graph-free tensors pile up, or one grows.
        #[default]
        TensorRetained = "tensor-retained",
        /// Parameters or optimizer state pile up.
        ParametersGrow = "parameters-grow",
        /// The heap grows while tensors and graphs do not.
        HostGrowth = "host-growth",
        /// This process takes ever more of a device, outside libtorch's allocator.
        DeviceGrowth = "device-growth",
    }
}

impl Kind {
    /// Whether autograd history is what grows, which is all that the two fixes can stop.
    pub fn is_graph(self) -> bool {
        matches!(self, Self::GraphChain | Self::GraphRetained | Self::GraphCycle)
    }
}

named_enum! {
    /// Where a finding stands.
    Status {
        /// It has grown for a short while only, or there is a sign of a limit or a use.
        #[default]
        Suspected = "suspected",
        /// Confirmed, and growing.
        Growing = "growing",
        /// Confirmed, and a fix has stopped it.
        Stopped = "stopped",
    }
}

named_enum! {
    /// Something worth knowing that is not a leak.
    NoteKind {
        /// A finished step's graph is kept into the next.
        #[default]
        HeldOver = "held-over",
        /// Parameters take part in the forward pass but never receive a gradient.
        NoGradient = "no-gradient",
        /// A small view holds a large storage.
        PinnedStorage = "pinned-storage",
        /// Resident or reserved memory grows far faster than live bytes.
        Fragmentation = "fragmentation",
        /// The heap grows, but by too little to tell a leak from a cache that is filling.
        SlowGrowth = "slow-growth",
        /// Memory piled up for a while, and was then given back.
        Released = "released",
        /// Cyclic garbage piles up until the collector comes.
        Garbage = "garbage",
        /// File descriptors pile up.
        Descriptors = "descriptors",
        /// Threads pile up.
        Threads = "threads",
        /// Shared memory piles up.
        SharedMemory = "shared-memory",
        /// Some of the job's memory cannot be watched.
        NotSeen = "not-seen",
    }
}

named_enum! {
    /// What a fix achieved.
    Outcome {
        /// It has not been on for long enough to say.
        #[default]
        TooEarly = "too-early",
        /// The finding's own growth ended.
        Stopped = "stopped",
        /// Growth slowed but goes on.
        Reduced = "reduced",
        /// Growth is as it was.
        NoEffect = "no-effect",
        /// It would change training, so it was not applied.
        Refused = "refused",
        /// Backward has needed history that it had removed, so the gradients differ from an unfixed run's.
        ChangedTraining = "changed-training",
    }
}

/// Growth per step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Growth {
    /// Bytes of storages; for `host-growth`, of the heap.
    pub bytes: f64,
    /// Tensors.
    pub tensors: f64,
    /// Autograd nodes.
    pub nodes: f64,
}

impl std::iter::Sum for Growth {
    fn sum<All: Iterator<Item = Self>>(all: All) -> Self {
        all.fold(Self::default(), |sum, more| Self {
            bytes: sum.bytes + more.bytes,
            tensors: sum.tensors + more.tensors,
            nodes: sum.nodes + more.nodes,
        })
    }
}

/// A line of source as it stood during the run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Excerpt {
    /// The file.
    pub file: String,
    /// The line's number.
    pub line: u32,
    /// Its text, without indentation.
    pub text: String,
}

/// The one line whose change cures a leak.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Edit {
    /// The file.
    pub file: String,
    /// The line's number.
    pub line: u32,
    /// Its text, without indentation.
    pub before: String,
    /// What it should be.
    pub after: String,
}

/// One leak.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Finding {
    /// Stays the same for as long as the finding is listed.
    pub id: u32,
    /// How it works.
    pub kind: Kind,
    /// Where it stands.
    pub status: Status,
    /// Which of the job's processes grows.
    pub process: Role,
    /// The lines that keep the memory, the one to look at first. They toggle together.
    pub sites: Vec<Place>,
    /// The text of those lines, where the source could be read.
    pub source: Vec<Excerpt>,
    /// The variable that holds the memory. Only Python can tell.
    pub holder: Option<String>,
    /// How fast it grows, or grew before a fix.
    pub growth_per_step: Growth,
    /// It piles up within one step, so `growth_per_step` is what each pass adds.
    pub per_pass: bool,
    /// The step at which the growth began.
    pub since_step: u64,
    /// The last step in which it grew, if it has stopped in a way that does not clear it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until_step: Option<u64>,
    /// The usual number of steps between two rises, or 0 if that is not known.
    pub period: u64,
    /// The step at which it was confirmed.
    pub confirmed_step: Option<u64>,
    /// The safe toggles that should stop it, the best first.
    pub fixes: Vec<FixKind>,
    /// What happens, in a few sentences.
    pub explanation: String,
    /// The permanent change to make.
    pub change: String,
    /// That change, where it is the edit of one line.
    pub edit: Option<Edit>,
    /// Short lines that show the mechanism: the repeating link, the loop, or shapes.
    pub evidence: Vec<String>,
    /// The sites whose objects pile up because of it, innocent ones included.
    pub members: Vec<SiteId>,
}

impl Finding {
    /// Whether the two have the same first place.
    pub fn is_at_line_of(&self, other: &Self) -> bool {
        self.sites.first().is_some_and(|place| other.sites.first() == Some(place))
    }

    /// Whether it is a leak that goes on.
    pub fn is_growing(&self) -> bool {
        self.status == Status::Growing && self.until_step.is_none()
    }
}

/// A remark that does not affect the verdict.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Note {
    /// What it is about.
    pub kind: NoteKind,
    /// The remark.
    pub text: String,
    /// There is nothing to act on, so it is left out of the summary.
    pub is_minor: bool,
}

/// A confirmed finding that has turned out to be no leak.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Withdrawal {
    /// The finding as it last stood.
    pub finding: Finding,
    /// The steps complete when it was withdrawn.
    pub step: u64,
    /// Why, as a clause: `its memory was given back`.
    pub reason: String,
}

/// One fix that was asked for: a segment of the run, from its toggle on to its toggle off.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// Which fix.
    pub fix: FixKind,
    /// Where, as it was asked for.
    pub sites: Vec<Place>,
    /// The steps complete when it was switched on, or refused.
    pub step: u64,
    /// The steps complete when it was switched off. A refusal has `step` here.
    pub until_step: Option<u64>,
    /// The finding that it acts on.
    pub finding: Option<u32>,
    /// What it achieved.
    pub outcome: Outcome,
    /// Why it was refused, how it changed training, or what it leaves undone.
    pub reason: Option<String>,
    /// Whether the user asked for it whatever it does to training.
    #[serde(default)]
    pub insisted: bool,
    /// Growth up to the toggle.
    pub growth_before: Option<Growth>,
    /// Growth since the toggle.
    pub growth_after: Option<Growth>,
    /// Bytes of storages that it freed when it was switched on.
    pub reclaimed_bytes: u64,
    /// Autograd nodes that it freed then.
    pub reclaimed_nodes: u64,
}

impl Trial {
    /// Whether the fix is in force.
    pub fn is_on(&self) -> bool {
        self.until_step.is_none()
    }
}

/// When memory runs out at the present rate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Forecast {
    /// `host`, or the device that fills first.
    pub memory: String,
    /// Steps left.
    pub steps: f64,
    /// Seconds left.
    pub seconds: f64,
}

/// Everything that leaktop concludes about one process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Diagnosis {
    /// The steps complete when it was made.
    pub step: u64,
    /// Whether it leaks.
    pub verdict: Verdict,
    /// What the findings, or else the suspects, add per step now, with the fixes that are on.
    pub growth_per_step: Growth,
    /// When that fills the device or the host.
    pub full_in: Option<Forecast>,
    /// Confirmed leaks, the most important first.
    pub findings: Vec<Finding>,
    /// Growth that has been shown neither to leak nor to be harmless.
    pub suspects: Vec<Finding>,
    /// Growth that the user has marked as intended. It does not affect the verdict.
    pub ignored: Vec<Finding>,
    /// The latest findings that were withdrawn, oldest first.
    pub withdrawn: Vec<Withdrawal>,
    /// Remarks.
    pub notes: Vec<Note>,
    /// Every fix asked for, oldest first.
    pub fixes: Vec<Trial>,
    /// The sites, among those with anything alive, whose nodes backward has run.
    pub feeds_loss: Vec<SiteId>,
    /// The latest command that has been carried out or refused. Commands are taken in order.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answers: Option<CommandId>,
}
