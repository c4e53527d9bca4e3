//! `leaktop demo`: choosing a scenario, and checking what was asked of it.

use std::ffi::OsString;
use std::str::FromStr;
use std::{fmt, io};

use leaktop_protocol::command::FixPlan;
use leaktop_tui::Mode;

use super::Host;
use super::args::{DemoArgs, Training};
use crate::Error;
use crate::child::Program;
use crate::viewer::write_to;

/// The value of `--device`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeviceChoice {
    #[default]
    Auto,
    Cpu,
    Cuda(usize),
}

impl FromStr for DeviceChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            _ => (text.strip_prefix("cuda:").and_then(|index| index.parse().ok()).map(Self::Cuda))
                .ok_or("the devices are auto, cpu, cuda and cuda:N"),
        }
    }
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
        }
    }
}

/// What the command line needs to know of a scenario.
#[derive(Clone, Copy)]
pub struct Scenario {
    pub name: &'static str,
    summary: &'static str,
    scopes: &'static [&'static str],
}

/// The default comes first.
pub fn scenarios(host: &Host) -> Vec<Scenario> {
    match host {
        #[cfg(feature = "tch")]
        Host::Cargo => (leaktop_scenarios::ALL.iter())
            .map(|scenario| Scenario { name: scenario.name, summary: scenario.summary, scopes: scenario.scopes })
            .collect(),
        Host::Wheel { .. } => vec![Scenario {
            name: "stored-outputs",
            summary: "a PyTorch classifier whose validation outputs are kept with their graphs",
            scopes: &["train", "validate"],
        }],
    }
}

pub fn scenario_names(host: &Host) -> String {
    scenarios(host).iter().map(|scenario| scenario.name).collect::<Vec<_>>().join(", ")
}

impl Scenario {
    /// Finds a scenario, and checks that it has the scopes that `fixes` name.
    pub fn choose(host: &Host, name: Option<&str>, fixes: &[FixPlan]) -> Result<Self, Error> {
        let found = scenarios(host).into_iter().find(|scenario| name.is_none_or(|name| name == scenario.name));
        let scenario = found.ok_or_else(|| {
            let (name, names) = (name.unwrap_or_default(), scenario_names(host));
            Error::Setting(format!("there is no scenario called {name:?}; the scenarios are {names}"))
        })?;
        let mut asked = fixes.iter().filter_map(|plan| match plan {
            FixPlan::At { place, .. } => place.scope.as_deref(),
            FixPlan::Auto(_) => None,
        });
        match asked.find(|scope| !scenario.scopes.contains(scope)) {
            None => Ok(scenario),
            Some(scope) => Err(Error::Setting(format!(
                "{} has no site called {scope:?}; its scopes are {}, and a site may also be FILE:LINE",
                scenario.name,
                scenario.scopes.join(", ")
            ))),
        }
    }

    /// The scenario as a process of its own.
    pub fn program(&self, host: &Host, training: &Training) -> Result<Program, Error> {
        let (seed, device) = (training.seed.unwrap_or_default(), training.device.unwrap_or_default());
        let steps = training.steps.map(|steps| format!("--steps={steps}"));
        let args =
            [format!("--seed={seed}"), format!("--device={device}")].into_iter().chain(steps).map(OsString::from);
        let title = self.name.to_owned();
        match host {
            #[cfg(feature = "tch")]
            Host::Cargo => {
                super::training::find_device(device)?;
                let this = std::env::current_exe().map_err(Error::cannot("find leaktop's own executable"))?;
                Ok(Program::new(title, this, ["demo".into(), self.name.into()].into_iter().chain(args).collect()))
            }
            Host::Wheel { python, demo_script } => {
                Ok(Program::script(title, python.clone(), [demo_script.into()].into_iter().chain(args).collect()))
            }
        }
    }
}

pub fn demo(args: DemoArgs, host: &Host) -> Result<i32, Error> {
    if args.list {
        let lines = scenarios(host).into_iter().map(|scenario| format!("{:<17}{}\n", scenario.name, scenario.summary));
        write_to(io::stdout(), lines.collect::<String>().as_bytes());
        return Ok(0);
    }
    let options = args.options.or_env()?;
    let scenario = Scenario::choose(host, args.scenario.as_deref(), &options.fix)?;
    match host {
        #[cfg(feature = "tch")]
        Host::Cargo => super::training::train(scenario.name, &args.training, args.memory_limit, options),
        Host::Wheel { .. } => super::run::watch(&scenario.program(host, &args.training)?, &options, Mode::Demo),
    }
}
