//! What a program learns when its monitor finishes.

use std::fmt;

use leaktop_protocol::site::Place;
use leaktop_protocol::{finding, peak};
use leaktop_view::board::Board;
use leaktop_view::report::{json, words};

/// The final diagnosis. It prints as the text report.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The steps completed.
    pub steps: u64,
    /// Whether the program leaks.
    pub verdict: Verdict,
    /// Whether a fix has changed training, even one that was insisted on.
    pub training_changed: bool,
    /// The confirmed leaks, the most important first. One that a fix has stopped stays listed.
    pub findings: Vec<Finding>,
    /// Growth that has been shown neither to leak nor to be harmless. Its advice says what would settle it.
    pub suspects: Vec<Finding>,
    /// The most memory that was in use at once. `None` if no peak was measured.
    pub peak: Option<Peak>,
    json: String,
    text: String,
}

/// The answer to "does it leak?".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// There is a confirmed finding.
    Leak,
    /// Nothing grows, or what grows has been measured to be harmless.
    Healthy,
    /// Too few steps have run to say. A hundred are enough for a steady leak.
    TooEarly,
    /// There is no finding, but a fix has changed training without `LEAKTOP_INSIST`. So the run says nothing of the
    /// program as it is written, and its weights differ from that program's.
    TrainingChanged,
    /// Something grows that has been shown neither to leak nor to be harmless. See [`Report::suspects`].
    Growing,
}

/// The most memory that was in use at once, inside a step too. The JSON report says what it was made of.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peak {
    /// The busiest accelerator, such as `cuda:0`, else `cpu`.
    pub device: String,
    /// What the program had asked of that device's allocator.
    pub bytes: u64,
    /// The step, counted from 1.
    pub step: u64,
    /// The place that was running.
    pub site: Option<Site>,
}

/// One leak.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Finding {
    /// How it works, as the JSON report names it: `graph-chain`, `tensor-retained` and so on.
    pub kind: String,
    /// The places that keep the memory, the one to look at first.
    pub sites: Vec<Site>,
    /// How fast it grows, or grew before a fix.
    pub bytes_per_step: f64,
    /// It piles up within one step, so `bytes_per_step` is what each pass of its loop adds.
    pub per_pass: bool,
    /// What happens, and the permanent change to make.
    pub advice: String,
}

/// A place in the program. Lines need debug info: `debug = "line-tables-only"` in the Cargo profile is enough.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Site {
    /// The source file.
    pub file: Option<String>,
    /// The line in it.
    pub line: Option<u32>,
    /// The innermost open scope.
    pub scope: Option<String>,
}

impl Report {
    pub(crate) fn of(board: &Board) -> Self {
        let run = board.leading_run();
        Self {
            steps: run.map_or(0, |run| run.steps()),
            verdict: match board.verdict() {
                finding::Verdict::Leak => Verdict::Leak,
                _ if board.harmful_fixes().any(|trial| !trial.insisted) => Verdict::TrainingChanged,
                finding::Verdict::Healthy => Verdict::Healthy,
                finding::Verdict::Growing => Verdict::Growing,
                finding::Verdict::TooEarly => Verdict::TooEarly,
            },
            training_changed: board.harmful_fixes().next().is_some(),
            findings: run.iter().flat_map(|run| &run.diagnosis.findings).map(Finding::of).collect(),
            suspects: run.iter().flat_map(|run| &run.diagnosis.suspects).map(Finding::of).collect(),
            peak: run.and_then(|run| run.peak.as_ref()).map(Peak::of),
            json: json(board),
            text: words::report(board),
        }
    }

    /// Whether a leak has not been ruled out: the verdict is anything but [`Verdict::Healthy`]. So
    /// `assert!(!report.leaks())` passes only a run that was shown to be healthy.
    pub fn leaks(&self) -> bool {
        self.verdict != Verdict::Healthy
    }

    /// The JSON report, which has every detail.
    pub fn to_json(&self) -> String {
        self.json.clone()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Finding {
    fn of(finding: &finding::Finding) -> Self {
        Self {
            kind: finding.kind.to_string(),
            sites: finding.sites.iter().map(Site::of).collect(),
            bytes_per_step: finding.growth_per_step.bytes,
            per_pass: finding.per_pass,
            advice: finding.advice(),
        }
    }
}

impl Peak {
    fn of(peak: &peak::Peak) -> Self {
        Self { device: peak.device.clone(), bytes: peak.bytes, step: peak.step, site: peak.site.as_ref().map(Site::of) }
    }
}

impl Site {
    fn of(place: &Place) -> Self {
        Self { file: place.file.clone(), line: place.line, scope: place.scope.clone() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn changed_training_passes_a_test_only_if_the_user_has_insisted() {
        for (insisted, verdict) in [(false, Verdict::TrainingChanged), (true, Verdict::Healthy)] {
            let fix = json!({"fix": "detach", "sites": [], "step": 1, "outcome": "changed-training",
                "insisted": insisted, "reclaimed_bytes": 0, "reclaimed_nodes": 0});
            let mut board = Board::live(String::new());
            board.add_run(String::new());
            board.runs[0].diagnosis = serde_json::from_value(json!({"verdict": "healthy", "fixes": [fix]})).unwrap();
            let report = Report::of(&board);
            assert_eq!((report.verdict, report.leaks(), report.training_changed), (verdict, !insisted, true));
        }
    }
}
