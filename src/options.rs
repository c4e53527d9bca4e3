//! The options that the commands share, each of which is also a `LEAKTOP_` variable.

use std::env;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::Command;

use clap::Args;
use leaktop_protocol::command::FixPlan;
use rustix::process::getpgrp;
use rustix::termios::tcgetpgrp;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::rank::own_file;
use crate::size::parse_size;

/// The private socket of the parent viewer, under `run` and `compare`.
pub const SOCKET: &str = "LEAKTOP_SOCKET";
/// The name of this lane, under `compare` and `fix`.
pub const LANE: &str = "LEAKTOP_LANE";
/// Set under `fix`, whose proof needs the digest of every step.
pub const PROOF: &str = "LEAKTOP_PROOF";
/// The step after which training is held, under `fix`.
pub const HOLD_AT: &str = "LEAKTOP_HOLD_AT";

const HEADLESS: &str = "LEAKTOP_HEADLESS";
const REPORT: &str = "LEAKTOP_REPORT";
const FAIL_ON_LEAK: &str = "LEAKTOP_FAIL_ON_LEAK";
const MAX_PEAK: &str = "LEAKTOP_MAX_PEAK";
const FIX: &str = "LEAKTOP_FIX";
const IGNORE: &str = "LEAKTOP_IGNORE";
const INSIST: &str = "LEAKTOP_INSIST";
const TRACE: &str = "LEAKTOP_TRACE";
const LIGHT: &str = "LEAKTOP_LIGHT";
const RECORD: &str = "LEAKTOP_RECORD";
const OVERWRITE: &str = "LEAKTOP_OVERWRITE";
const NO_NVML: &str = "LEAKTOP_NO_NVML";

/// How the result is shown.
#[derive(Args, Clone, Debug, Default)]
pub struct Showing {
    /// Log to stderr in place of the screen; the default with no terminal [env: LEAKTOP_HEADLESS=1]
    #[arg(long)]
    pub headless: bool,
    /// Write a report as .json, .html or .txt, and keep it current; repeatable [env: LEAKTOP_REPORT]
    #[arg(long, value_name = "FILE")]
    pub report: Vec<PathBuf>,
    /// Replace a file that exists even if it is no leaktop report [env: LEAKTOP_OVERWRITE=1]
    #[arg(long)]
    pub overwrite: bool,
    /// Exit with 3 if the verdict is leak [env: LEAKTOP_FAIL_ON_LEAK=1]
    #[arg(long)]
    pub fail_on_leak: bool,
    /// Exit with 3 if more than this was in use at once, as in 20GiB [env: LEAKTOP_MAX_PEAK]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, allow_hyphen_values = true)]
    pub max_peak: Option<u64>,
}

/// How training is watched.
#[derive(Args, Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Options {
    #[command(flatten)]
    #[serde(skip)]
    pub showing: Showing,
    /// Apply no_grad or detach at a scope or file:line, or `auto` for the best safe fix to each leak; repeatable
    /// [env: LEAKTOP_FIX]
    #[arg(long, value_name = "KIND:SITE[@STEP]", value_delimiter = ',')]
    pub fix: Vec<FixPlan>,
    /// Apply --fix even where it would change training [env: LEAKTOP_INSIST=1]
    #[arg(long)]
    pub insist: bool,
    /// Take the growth of this holder, scope or file:line as intended; repeatable [env: LEAKTOP_IGNORE]
    #[arg(long, value_name = "WHAT", value_delimiter = ',', value_parser = ignored_name)]
    pub ignore: Vec<String>,
    /// Trace every step, and not only while something grows [env: LEAKTOP_TRACE=1]
    #[arg(long)]
    #[serde(default)]
    pub trace: bool,
    /// Stop tracing once growth is explained [env: LEAKTOP_LIGHT=1]
    #[arg(long)]
    pub light: bool,
    /// Record the run as JSON Lines; with DIR/, one file for each rank [env: LEAKTOP_RECORD]
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    pub record: Option<PathBuf>,
    /// Do not ask the NVIDIA driver for the device's totals [env: LEAKTOP_NO_NVML=1]
    #[arg(long)]
    pub no_nvml: bool,
}

/// An empty variable counts as unset.
pub fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn flag(name: &str) -> Result<bool, Error> {
    match variable(name).unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "" | "0" | "false" | "no" | "off" => Ok(false),
        other => Err(Error::Setting(format!("{name} is {other:?}; set it to 1 or 0"))),
    }
}

pub fn ignored_name(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("name a holder, a scope or a line, as in replay_buffer or train.py:37"),
        name => Ok(name.to_owned()),
    }
}

impl Showing {
    /// Whether there is a terminal for us, and the user wants it used.
    pub fn has_terminal(&self) -> bool {
        let is_in_background = tcgetpgrp(io::stderr()).is_ok_and(|foreground| foreground != getpgrp());
        let is_dumb = variable("TERM").is_some_and(|term| term == "dumb");
        !self.headless && io::stderr().is_terminal() && !is_in_background && !is_dumb
    }

    /// Takes from the environment what the command line has left out.
    pub fn or_env(mut self) -> Result<Self, Error> {
        self.headless |= flag(HEADLESS)?;
        self.overwrite |= flag(OVERWRITE)?;
        self.fail_on_leak |= flag(FAIL_ON_LEAK)?;
        if let Some(size) = variable(MAX_PEAK).filter(|_| self.max_peak.is_none()) {
            let size = parse_size(&size.to_string_lossy());
            self.max_peak = Some(size.map_err(|error| Error::Setting(format!("{MAX_PEAK}: {error}")))?);
        }
        if self.report.is_empty() {
            self.report.extend(variable(REPORT).map(PathBuf::from));
        }
        Ok(self)
    }
}

impl Options {
    /// Takes from the environment what the command line has left out.
    pub fn or_env(mut self) -> Result<Self, Error> {
        self.showing = self.showing.or_env()?;
        self.insist |= flag(INSIST)?;
        self.trace |= flag(TRACE)?;
        self.light |= flag(LIGHT)?;
        self.no_nvml |= flag(NO_NVML)?;
        self.record = self.record.or(variable(RECORD).map(PathBuf::from));
        if let Some(plans) = variable(FIX).filter(|_| self.fix.is_empty()) {
            let plans: Result<_, _> = plans.to_string_lossy().split(',').map(|plan| plan.trim().parse()).collect();
            self.fix = plans.map_err(|error| Error::Setting(format!("{FIX}: {error}")))?;
        }
        if let Some(names) = variable(IGNORE).filter(|_| self.ignore.is_empty()) {
            self.ignore = names.to_string_lossy().split(',').filter_map(|name| ignored_name(name).ok()).collect();
        }
        Ok(self)
    }

    /// Puts `label` into the names of the files, so that no two processes of a job write the same one.
    pub fn with_own_files(mut self, label: Option<String>) -> Self {
        if let Some(label) = label {
            self.showing.report.iter_mut().chain(&mut self.record).for_each(|path| *path = own_file(path, &label));
        }
        self
    }

    /// Gives a watched child the options that act inside training. The others are the parent's business.
    pub fn pass_to(&self, child: &mut Command, fixes: &[FixPlan]) {
        for name in [REPORT, RECORD, FAIL_ON_LEAK, MAX_PEAK, LANE, PROOF, HOLD_AT] {
            child.env_remove(name);
        }
        child.env(FIX, fixes.iter().map(ToString::to_string).collect::<Vec<_>>().join(","));
        child.env(IGNORE, self.ignore.join(","));
        for (name, is_on) in [(INSIST, self.insist), (TRACE, self.trace), (LIGHT, self.light), (NO_NVML, self.no_nvml)]
        {
            child.env(name, if is_on { "1" } else { "0" });
        }
    }
}
