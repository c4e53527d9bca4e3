//! The built-in scenarios, as `demo` and `compare` choose and start them.

use std::ffi::OsString;

use clap::Args;
use leaktop_protocol::command::FixPlan;

use super::device::DeviceChoice;
use super::install::Host;
use crate::error::Error;
use crate::supervise::child::Program;

/// Enough for every scenario's leak to be found and its fixes measured.
const SCENARIO_STEPS: u64 = 400;

/// How a built-in scenario trains.
#[derive(Args, Clone, Debug, Default, PartialEq)]
#[command(next_help_heading = "Scenario options")]
pub struct Training {
    /// Stop after this many steps [default: 400, but a demo on the screen goes on until you quit]
    #[arg(long, value_name = "N")]
    pub steps: Option<u64>,
    /// Decides the weights and the data [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// auto, cpu, cuda or cuda:N [default: auto, which is CUDA if there is a GPU]
    #[arg(long)]
    pub device: Option<DeviceChoice>,
}

impl Training {
    /// Gives an end to training that nobody can quit. It comes late enough to measure the last of the `fixes`.
    pub fn with_end(self, fixes: &[FixPlan]) -> Self {
        let steps =
            fixes.iter().filter_map(|plan| if let FixPlan::At { step, .. } = plan { Some(*step) } else { None });
        Self { steps: self.steps.or(Some(steps.max().unwrap_or(0).saturating_add(SCENARIO_STEPS))), ..self }
    }
}

/// What the command line needs to know of a scenario.
#[derive(Clone, Copy)]
pub struct Scenario {
    pub name: &'static str,
    pub summary: &'static str,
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
                "{} has no scope called {scope:?}; its scopes are {}, and a fix may also name a FILE:LINE",
                scenario.name,
                scenario.scopes.join(", ")
            ))),
        }
    }

    /// The scenario as a process of its own.
    pub fn program(&self, host: &Host, training: &Training, memory_limit: Option<u64>) -> Result<Program, Error> {
        let (seed, device) = (training.seed.unwrap_or_default(), training.device.unwrap_or_default());
        let steps = training.steps.map(|steps| format!("--steps={steps}"));
        let limit = memory_limit.map(|mib| format!("--memory-limit={mib}"));
        let args = [format!("--seed={seed}"), format!("--device={device}")].into_iter().chain(steps).chain(limit);
        let args = args.map(OsString::from);
        let title = self.name.to_owned();
        match host {
            #[cfg(feature = "tch")]
            Host::Cargo => {
                super::device::find_device(device)?;
                let this = host.leaktop()?.executable.into();
                Ok(Program::new(title, this, ["demo".into(), self.name.into()].into_iter().chain(args).collect()))
            }
            Host::Wheel { python, demo_script } => {
                Ok(Program::script(title, python.clone(), [demo_script.into()].into_iter().chain(args).collect()))
            }
        }
    }
}
