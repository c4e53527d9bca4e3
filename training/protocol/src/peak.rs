//! The inside of a step: what is alive at its peak, and what a job died of.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::names::named_enum;
use crate::site::Place;

named_enum! {
    /// What a block of memory is for.
    Role {
        /// Weights, trained or frozen.
        Parameters = "parameters",
        /// Their gradients.
        Gradients = "gradients",
        /// What an optimizer keeps between its steps.
        Optimizer = "optimizer",
        /// What a live graph has saved for backward.
        Activations = "activations",
        /// Any other tensor: inputs, buffers and temporaries.
        #[default]
        Other = "other",
        /// Memory of the allocator's that no known tensor has, such as an operator's workspace.
        Unattributed = "unattributed",
    }
}

/// A peak lists at most this many lines, the largest.
pub const MOST_PLACES: usize = 32;
/// The same for modules.
pub const MOST_MODULES: usize = 1024;

/// Bytes by role.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs)]
pub struct Roles {
    pub parameters: u64,
    pub gradients: u64,
    pub optimizer: u64,
    pub activations: u64,
    pub other: u64,
    pub unattributed: u64,
}

impl Roles {
    /// Of one role.
    pub fn of(&self, role: Role) -> u64 {
        self.all()[role as usize].1
    }

    /// Of all roles together.
    pub fn total(&self) -> u64 {
        self.all().iter().fold(0, |sum, role| sum.saturating_add(role.1))
    }

    /// Each role with its bytes, in the order in which they are shown.
    pub fn all(&self) -> [(Role, u64); 6] {
        [
            (Role::Parameters, self.parameters),
            (Role::Gradients, self.gradients),
            (Role::Optimizer, self.optimizer),
            (Role::Activations, self.activations),
            (Role::Other, self.other),
            (Role::Unattributed, self.unattributed),
        ]
    }
}

impl AddAssign<(Role, u64)> for Roles {
    fn add_assign(&mut self, (role, bytes): (Role, u64)) {
        *match role {
            Role::Parameters => &mut self.parameters,
            Role::Gradients => &mut self.gradients,
            Role::Optimizer => &mut self.optimizer,
            Role::Activations => &mut self.activations,
            Role::Other => &mut self.other,
            Role::Unattributed => &mut self.unattributed,
        } += bytes;
    }
}

/// What one line had alive.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PlaceBytes {
    /// The line. One with no part at all stands for what predates the monitor.
    #[serde(flatten)]
    pub place: Place,
    /// The storages made there.
    pub bytes: u64,
    /// The role of most of them.
    pub role: Role,
    /// The line's text, where the source could be read.
    pub text: Option<String>,
}

/// What one module had alive, with all the modules inside it. In a tch program, scopes stand for modules.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ModuleBytes {
    /// Its dotted path, such as `encoder.layers.3`. Every module above it is listed too.
    pub name: String,
    /// What its forward made, and its parameters with their gradients and optimizer state.
    pub bytes: u64,
    /// The activations among that.
    pub activations: u64,
}

/// Large tensors that are alike.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TensorBytes {
    /// Such as `float32[64, 512]`. `None` if no operator has shown it.
    pub shape: Option<String>,
    /// How many there are.
    pub count: u64,
    /// The size of each.
    pub bytes: u64,
    /// What they are for.
    pub role: Role,
    /// Where they were made.
    pub site: Place,
}

/// What was alive when the most memory was in use, or when the job ran out of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Peak {
    /// The busiest accelerator, else `cpu`.
    pub device: String,
    /// Requested bytes. The roles add up to them.
    pub bytes: u64,
    /// The step, counted from 1.
    pub step: u64,
    /// The line that was running.
    pub site: Option<Place>,
    /// The operator that was.
    pub op: Option<String>,
    /// By role.
    pub roles: Roles,
    /// By line, the largest first. Minor ones are left out, as in the next two.
    pub sites: Vec<PlaceBytes>,
    /// By module, the largest first.
    pub modules: Vec<ModuleBytes>,
    /// By tensor, the largest first.
    pub tensors: Vec<TensorBytes>,
}

/// The state of a step that is still going on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// The step, counted from 1.
    pub step: u64,
    /// How long it has taken so far.
    pub seconds: f64,
    /// The rounds of the loop in which memory is piling up, if it is.
    pub passes: Option<u64>,
    /// The busiest accelerator, else `cpu`.
    pub device: String,
    /// What is in use there.
    pub bytes: u64,
    /// The most that has been, in this step.
    pub peak: u64,
    /// How much more would fit.
    pub room: Option<u64>,
}

named_enum! {
    /// Why memory ran out.
    Cause {
        /// Something piled up, over steps or passes.
        Leak = "leak",
        /// One step needs more than there is, and a smaller batch would help.
        #[default]
        StepTooLarge = "step-too-large",
        /// Weights, gradients and optimizer state alone do not fit.
        ModelTooLarge = "model-too-large",
        /// Enough was free, but in pieces too small.
        Fragmentation = "fragmentation",
        /// Enough was free, but in the private pools of CUDA graphs or of a `MemPool`.
        PrivatePools = "private-pools",
        /// Other processes or libraries had the memory.
        Outside = "outside",
    }
}

/// A death by memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Oom {
    /// Why.
    pub cause: Cause,
    /// The device, or `cpu`.
    pub device: String,
    /// The request that was refused.
    pub requested: Option<u64>,
    /// What to change. It is also the end of the ending's `reason`.
    pub advice: String,
    /// How many processes the kernel has killed for memory in the job's cgroup, if that is how it died.
    pub kills: Option<u64>,
}
