//! A run as a diff needs it, read from a JSON report or a recording of any release.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use leaktop_protocol::codec::Fault;
use leaktop_protocol::event::{DeviceSample, Ending};
use leaktop_protocol::finding::{Finding, Trial, Verdict};
use leaktop_protocol::peak::Peak;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::board::Board;
use crate::recording::{Replay, open_text};
use crate::report;

/// Why a file cannot be compared.
#[derive(Debug, thiserror::Error)]
#[error("{} {why}", path.display())]
pub struct NoRun {
    path: PathBuf,
    why: String,
}

/// The keys of the JSON report that a diff reads. Those that an earlier release lacks are unknown.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct StoredRun {
    #[serde(skip)]
    pub(super) name: String,
    /// What went wrong in reading it, such as a damaged line.
    #[serde(skip)]
    pub(super) damage: Vec<String>,
    pub(super) program: String,
    pub(super) verdict: Verdict,
    pub(super) steps: u64,
    pub(super) ended: Option<Ending>,
    pub(super) oom: Option<IgnoredAny>,
    pub(super) ms_per_step: Option<f64>,
    pub(super) torch: Option<String>,
    pub(super) traced_throughout: Option<bool>,
    pub(super) last: Option<Last>,
    pub(super) peak: Option<Peak>,
    #[serde(skip)]
    pub(super) findings: Vec<Finding>,
    #[serde(skip)]
    pub(super) suspects: Vec<Finding>,
    #[serde(skip)]
    pub(super) ignored: Vec<Finding>,
    pub(super) fixes: Vec<Trial>,
    pub(super) processes: Vec<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Last {
    pub devices: Vec<DeviceSample>,
}

const CURE: &str = "give a .json file of --report, or a recording of --record";

impl StoredRun {
    /// Reads a report, a recording or a folder of recordings.
    pub fn open(path: &Path) -> Result<Self, NoRun> {
        let read = || {
            let copy = copy_of_pipe(path).map_err(|error| Fault::from(error).to_string())?;
            let (report, damage) = report_in(copy.as_ref().map_or(path, NamedTempFile::path))?;
            Ok(Self { name: path.display().to_string(), damage, ..Self::of_report(report)? })
        };
        read().map_err(|why| NoRun { path: path.into(), why })
    }

    pub(super) fn of_report(report: Value) -> Result<Self, String> {
        match report["format"].as_u64() {
            _ if report["lanes"].is_array() => {
                return Err(format!("is a comparison of fixes, and not one run; {CURE}"));
            }
            _ if !report["verdict"].is_string() || !report["findings"].is_array() => {
                return Err(format!("is JSON, but no report of a leaktop run; {CURE}"));
            }
            Some(format) if format > report::FORMAT => {
                return Err(format!("has the newer format {format}; upgrade leaktop"));
            }
            _ => {}
        }
        let read = || {
            let [findings, suspects, ignored] =
                ["findings", "suspects", "ignored"].map(|key| findings_in(&report[key]));
            Ok(Self { findings: findings?, suspects: suspects?, ignored: ignored?, ..Self::deserialize(&report)? })
        };
        read().map_err(|error: serde_json::Error| format!("is a damaged report: {error}"))
    }
}

/// The report writes `null` for a figure that the events give as 0.
fn findings_in(list: &Value) -> serde_json::Result<Vec<Finding>> {
    let known = |entry: &Value| {
        let fields = entry.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        serde_json::from_value(fields.map(|(key, value)| (key.clone(), value.clone())).collect())
    };
    list.as_array().into_iter().flatten().map(known).collect()
}

/// A pipe, as from `<(git show main:run.json)`, can be read only once.
fn copy_of_pipe(path: &Path) -> io::Result<Option<NamedTempFile>> {
    use std::os::unix::fs::FileTypeExt;
    if !path.metadata()?.file_type().is_fifo() {
        return Ok(None);
    }
    let mut copy = NamedTempFile::new()?;
    io::copy(&mut File::open(path)?, &mut copy).map(|_| Some(copy))
}

/// A recording is turned into its report, so that the two forms cannot disagree.
fn report_in(path: &Path) -> Result<(Value, Vec<String>), String> {
    let mut board = Board::live(String::new());
    let fault = match Replay::open(path).and_then(|replay| replay.finish(&mut board)) {
        Ok(()) => return Ok((serde_json::from_str(&report::json(&board)).unwrap_or_default(), board.warnings)),
        Err(error) => error.fault,
    };
    let text = open_text(path).ok().flatten().filter(|_| matches!(fault, Fault::Foreign(_)));
    match text.ok_or_else(|| fault.to_string()).map(serde_json::from_reader)? {
        Ok(report) => Ok((report, Vec::new())),
        Err(error) if error.is_eof() => Err("breaks off in the middle of its JSON; copy or make it again".to_owned()),
        Err(_) => Err(format!("is neither a JSON report nor a recording of leaktop; {CURE}")),
    }
}
