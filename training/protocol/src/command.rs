//! What a viewer or the command line asks of the training process.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::site::Place;

/// One of the two fixes that can be switched while training runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FixKind {
    /// Run a place's operators with grad mode off.
    NoGrad,
    /// At each step boundary, cut the history of the tensors that a place left alive.
    Detach,
}

impl fmt::Display for FixKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NoGrad => "no_grad",
            Self::Detach => "detach",
        })
    }
}

/// Numbers a viewer's commands, from 1.
pub type CommandId = u64;

/// Takes effect at the next step boundary, or at once while training is paused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum Command {
    /// Switch a fix. The answer is a diagnosis whose `answers` is this `id` or a later one.
    Fix {
        /// Each of a viewer's commands has a higher one than the last.
        id: CommandId,
        /// Which fix.
        fix: FixKind,
        /// The places that switch together.
        sites: Vec<Place>,
        /// On or off.
        on: bool,
        /// Apply it even if backward depends on these places, or may yet.
        insist: bool,
    },
    /// Mark a finding's or a suspect's growth as intended, or take the mark away. It is answered as `Fix` is.
    Ignore {
        /// As for `Fix`.
        id: CommandId,
        /// The finding's `id`.
        finding: u32,
        /// Mark or unmark.
        on: bool,
    },
    /// Trace every step, or go back to tracing only those that need it.
    Trace {
        /// Every step or few.
        on: bool,
    },
    /// Take on these options, as if training had been started with them.
    Plan {
        /// As `--fix`.
        fixes: Vec<FixPlan>,
        /// As `--insist`.
        insist: bool,
        /// As `--ignore`.
        ignore: Vec<String>,
    },
    /// Switch every fix off, and plan no more.
    Unfix,
    /// Hold training. It goes on by itself if the viewer goes away.
    Pause,
    /// Let training go on.
    Resume,
    /// Run one step, then hold.
    StepOnce,
    /// Ask the training loop to end. Only a loop that checks for it does.
    Stop,
    /// As `Stop`, and the user's SIGINT has been sent. Python raises it again if training goes on regardless.
    Interrupt,
}

/// One `--fix` option.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FixPlan {
    /// `auto`: the best safe fix for each confirmed finding. `auto:KIND` allows that kind alone.
    Auto(Option<FixKind>),
    /// `KIND:SITE[@STEP]`.
    At {
        /// Which fix.
        fix: FixKind,
        /// Where.
        place: Place,
        /// It is applied once this many steps are complete.
        step: u64,
    },
}

/// A `--fix` option that cannot be read.
#[derive(Debug, thiserror::Error)]
#[error(
    "{0}; write KIND:SITE[@STEP] with KIND no_grad or detach, as in detach:validate@100 or no_grad:train.py:37, or auto"
)]
pub struct BadFixPlan(String);

impl FromStr for FixKind {
    type Err = BadFixPlan;

    fn from_str(text: &str) -> Result<Self, BadFixPlan> {
        match text {
            "no_grad" | "no-grad" => Ok(Self::NoGrad),
            "detach" => Ok(Self::Detach),
            _ => Err(BadFixPlan(format!("there is no fix called {text:?}"))),
        }
    }
}

impl FromStr for FixPlan {
    type Err = BadFixPlan;

    fn from_str(text: &str) -> Result<Self, BadFixPlan> {
        let (kind, rest) = text.split_once(':').unwrap_or((text, ""));
        if kind == "auto" {
            return Ok(Self::Auto(if rest.is_empty() { None } else { Some(rest.parse()?) }));
        }
        let fix = kind.parse()?;
        let (site, step) = rest.rsplit_once('@').unwrap_or((rest, "0"));
        let step = step.parse().map_err(|_| BadFixPlan(format!("{step:?} is not a step number")))?;
        if site.is_empty() {
            return Err(BadFixPlan(format!("{text:?} names no site")));
        }
        Ok(Self::At { fix, place: Place::parse(site), step })
    }
}

impl fmt::Display for FixPlan {
    /// The option's text, which reads back as the same plan.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto(None) => f.write_str("auto"),
            Self::Auto(Some(fix)) => write!(f, "auto:{fix}"),
            Self::At { fix, place, step } => match place.user_line() {
                Some(line) => write!(f, "{fix}:{}:{}@{step}", line.file, line.line),
                None => write!(f, "{fix}:{place}@{step}"),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plans_read_back_from_their_text() {
        for text in ["auto", "auto:detach", "detach:validate@100", "no_grad:src/train.py:37@0"] {
            assert_eq!(text.parse::<FixPlan>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_bad_plan_names_its_fault_and_the_valid_kinds() {
        for (text, fault) in [("free:x", "no fix called"), ("detach", "no site"), ("detach:x@soon", "not a step")] {
            let message = text.parse::<FixPlan>().unwrap_err().to_string();
            assert!(message.contains(fault) && message.contains("no_grad or detach"), "{message}");
        }
    }
}
