//! What a program learns when its monitor finishes.

use std::fmt;

use leaktop_protocol::finding;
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
    /// The confirmed leaks, the most important first. One that a fix has stopped stays listed.
    pub findings: Vec<Finding>,
    json: String,
    text: String,
}

/// The answer to "does it leak?".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// There is a confirmed finding.
    Leak,
    /// Nothing has grown for long enough to be a leak.
    Healthy,
    /// Too few steps have run to say. A hundred are enough for a steady leak.
    TooEarly,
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
                finding::Verdict::Healthy => Verdict::Healthy,
                finding::Verdict::TooEarly => Verdict::TooEarly,
            },
            findings: run.iter().flat_map(|run| &run.diagnosis.findings).map(Finding::of).collect(),
            json: json(board),
            text: words::report(board),
        }
    }

    /// Whether the verdict is [`Verdict::Leak`]. To rule out too short a run as well, compare with `Healthy`.
    pub fn leaks(&self) -> bool {
        self.verdict == Verdict::Leak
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
        let sites = finding.sites.iter().cloned();
        Self {
            kind: finding.kind.to_string(),
            sites: sites.map(|place| Site { file: place.file, line: place.line, scope: place.scope }).collect(),
            bytes_per_step: finding.growth_per_step.bytes,
            advice: finding.advice.clone(),
        }
    }
}
