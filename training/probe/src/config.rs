//! What a watch is given, and what it gives back.

use leaktop_protocol::command::FixPlan;
use leaktop_protocol::event::{End, Sample};
use leaktop_protocol::finding::Diagnosis;

/// How to watch.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The scenario, script or executable.
    pub program: String,
    /// The rank in a torch.distributed job.
    pub rank: Option<u32>,
    /// The `--fix` options.
    pub fixes: Vec<FixPlan>,
    /// Apply those even where they would change training.
    pub insist: bool,
    /// The `--ignore` options.
    pub ignore: Vec<String>,
    /// Trace every step, from the first.
    pub trace: bool,
    /// Stop tracing once growth is explained.
    pub light: bool,
    /// Ask NVML for the device's totals.
    pub nvml: bool,
    /// Put a digest of the parameters into samples. It waits for the device.
    pub digest: bool,
    /// Take it in every step, however large the model.
    pub is_proof: bool,
    /// Pause after this step, until the viewer says otherwise.
    pub hold_at: Option<u64>,
}

/// How a run stood at its end.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// The final diagnosis.
    pub diagnosis: Diagnosis,
    /// The last completed step.
    pub last: Option<Sample>,
    /// How it ended.
    pub end: End,
}

/// How things stand after the last step.
#[derive(Clone, Debug)]
pub struct Latest {
    /// That step.
    pub sample: Sample,
    /// The diagnosis.
    pub diagnosis: Diagnosis,
    /// The most that has been in use on the busiest device.
    pub peak: Option<u64>,
}
