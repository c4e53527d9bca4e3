//! What has changed between two stored runs: the peak, the leaks and the step time.

mod gate;
mod leaks;
mod matching;
mod peaks;
mod render;
mod stored;
mod tables;
mod warnings;

use leaktop_protocol::finding::Verdict;
use serde::Serialize;

pub use self::gate::{Gate, Increase, Outcome};
use self::leaks::LeakChange;
use self::peaks::PeakChanges;
pub use self::render::is_rendered;
pub use self::stored::{NoRun, StoredRun};

/// The whole of one run's side.
#[derive(Debug, Serialize)]
struct Side {
    file: String,
    program: String,
    verdict: Verdict,
    steps: u64,
    device: Option<String>,
    peak: Option<u64>,
    ms_per_step: Option<f64>,
}

/// Its fields are the keys of the JSON form.
#[derive(Debug, Serialize)]
pub struct Diff {
    diff_format: u64,
    before: Side,
    after: Side,
    /// `None` without a limit.
    pub gate: Option<Gate>,
    #[serde(flatten)]
    peak: PeakChanges,
    leaks: Vec<LeakChange>,
    warnings: Vec<String>,
}

impl Side {
    fn of(run: &StoredRun) -> Self {
        let StoredRun { verdict, steps, ms_per_step, .. } = *run;
        let (device, peak) = run.peak.as_ref().map(|peak| (peak.device.clone(), peak.bytes)).unzip();
        Self { file: run.name.clone(), program: run.program.clone(), verdict, steps, device, peak, ms_per_step }
    }
}

impl Diff {
    /// With a `limit`, it also judges the later run.
    pub fn between(before: &StoredRun, after: &StoredRun, limit: Option<Increase>) -> Self {
        let (peaks, leaks) = (before.peak.as_ref().zip(after.peak.as_ref()), leaks::between(before, after));
        Self {
            diff_format: 1,
            before: Side::of(before),
            after: Side::of(after),
            gate: limit.map(|limit| Gate::judge(before, after, &leaks, limit)),
            peak: peaks.map(|(before, after)| PeakChanges::between(before, after)).unwrap_or_default(),
            leaks,
            warnings: warnings::between(before, after),
        }
    }
}
