//! The options that the commands share, each of which is also a `LEAKTOP_` variable, and most a key of a file.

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
use crate::settings::{Settings, variable_of};
use crate::size::parse_size;

/// The private socket of the parent viewer, under `run` and `compare`.
pub const SOCKET: &str = "LEAKTOP_SOCKET";
/// The name of this lane, under `compare` and `fix`.
pub const LANE: &str = "LEAKTOP_LANE";
/// Set under `fix`, whose proof needs the digest of every step.
pub const PROOF: &str = "LEAKTOP_PROOF";
/// The step after which training is held, under `fix`.
pub const HOLD_AT: &str = "LEAKTOP_HOLD_AT";

/// How the result is shown.
#[derive(Args, Clone, Debug, Default)]
pub struct Showing {
    /// Log to stderr in place of the screen; the default with no terminal [env: LEAKTOP_HEADLESS=1]
    #[arg(long)]
    pub headless: bool,
    /// Write a report as .json, .html or .txt, and keep it current; repeatable [env: LEAKTOP_REPORT]
    #[arg(long, value_name = "FILE")]
    pub report: Vec<PathBuf>,
    /// Replace a file that exists even if it is not a leaktop report [env: LEAKTOP_OVERWRITE=1]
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
    /// Keep the figures in FILE.prom for Prometheus, or in DIR/ for TensorBoard; repeatable [env: LEAKTOP_METRICS]
    #[arg(long, value_name = "FILE.prom|DIR/")]
    #[serde(skip)]
    pub metrics: Vec<PathBuf>,
    /// Run this shell command once for each leak, with the finding as JSON on its stdin [env: LEAKTOP_ON_LEAK]
    #[arg(long, value_name = "COMMAND")]
    #[serde(skip)]
    pub on_leak: Option<String>,
    /// Do not ask the NVIDIA driver for the device's totals [env: LEAKTOP_NO_NVML=1]
    #[arg(long)]
    pub no_nvml: bool,
}

/// An empty variable counts as unset.
pub fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

/// What the command line has given, or else what `otherwise` finds.
fn or_else<T>(given: Vec<T>, otherwise: impl FnOnce() -> Result<Vec<T>, Error>) -> Result<Vec<T>, Error> {
    if given.is_empty() { otherwise() } else { Ok(given) }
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

    /// Takes from the variables and the project's file what the command line has left out.
    pub fn or(mut self, settings: &Settings) -> Result<Self, Error> {
        self.headless |= settings.flag("headless")?;
        self.overwrite |= settings.flag("overwrite")?;
        self.fail_on_leak |= settings.flag("fail-on-leak")?;
        if self.max_peak.is_none() {
            self.max_peak = settings.value("max-peak", parse_size)?;
        }
        self.report = or_else(self.report, || settings.paths("report", true))?;
        Ok(self)
    }
}

impl Options {
    /// Takes from the variables and the project's file what the command line has left out.
    pub fn or(mut self, settings: &Settings) -> Result<Self, Error> {
        self.showing = self.showing.or(settings)?;
        self.insist |= settings.flag("insist")?;
        if !self.trace && !self.light {
            (self.trace, self.light) = (settings.flag("trace")?, settings.flag("light")?);
        }
        self.no_nvml |= settings.flag("no-nvml")?;
        self.record = self.record.or(settings.paths("record", false)?.pop());
        self.metrics = or_else(self.metrics, || settings.paths("metrics", true))?;
        self.on_leak = self.on_leak.or(settings.value("on-leak", str::parse)?);
        self.fix = or_else(self.fix, || settings.values("fix", str::parse))?;
        self.ignore = or_else(self.ignore, || settings.values("ignore", ignored_name))?;
        Ok(self)
    }

    /// The same, for one of many runs that would otherwise all write the same files.
    pub fn without_outputs(self) -> Self {
        let showing = Showing { report: Vec::new(), ..self.showing };
        Self { showing, record: None, metrics: Vec::new(), on_leak: None, ..self }
    }

    /// Puts `label` into the names of the files, so that no two processes of a job write the same one.
    pub fn with_own_files(mut self, label: Option<String>) -> Self {
        if let Some(label) = label {
            let paths = self.showing.report.iter_mut().chain(&mut self.record).chain(&mut self.metrics);
            paths.for_each(|path| *path = own_file(path, &label));
        }
        self
    }

    /// Gives a watched child the options that act inside training. The others are the parent's business.
    pub fn pass_to(&self, child: &mut Command, fixes: &[FixPlan]) {
        let of_the_viewer = ["report", "record", "metrics", "on-leak", "fail-on-leak", "max-peak"].map(variable_of);
        for name in of_the_viewer.iter().map(String::as_str).chain([LANE, PROOF, HOLD_AT]) {
            child.env_remove(name);
        }
        child.env(variable_of("fix"), fixes.iter().map(ToString::to_string).collect::<Vec<_>>().join(","));
        child.env(variable_of("ignore"), self.ignore.join(","));
        for (key, is_on) in
            [("insist", self.insist), ("trace", self.trace), ("light", self.light), ("no-nvml", self.no_nvml)]
        {
            child.env(variable_of(key), if is_on { "1" } else { "0" });
        }
    }
}
