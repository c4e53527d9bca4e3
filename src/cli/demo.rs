//! `leaktop demo`: a built-in scenario, in this process or in the wheel's Python.

use std::io;

use leaktop_tui::Mode;

use super::args::DemoArgs;
use super::install::Host;
use super::scenario::{Scenario, scenarios};
use crate::error::Error;
use crate::settings::Settings;
use crate::stderr::write_to;

pub fn demo(args: DemoArgs, host: &Host) -> Result<i32, Error> {
    if args.list {
        let lines = scenarios(host).into_iter().map(|scenario| format!("{:<17}{}\n", scenario.name, scenario.summary));
        write_to(io::stdout(), lines.collect::<String>().as_bytes());
        return Ok(0);
    }
    let options = args.options.or(&Settings::find()?.without_outputs())?;
    let scenario = Scenario::choose(host, args.scenario.as_deref(), &options.fix)?;
    let training = if options.showing.has_terminal() { args.training } else { args.training.with_end(&options.fix) };
    match host {
        #[cfg(feature = "tch")]
        Host::Cargo => super::training::train(scenario.name, &training, args.memory_limit, options),
        Host::Wheel { .. } => {
            super::run::watch(&scenario.program(host, &training, args.memory_limit)?, &options, Mode::Demo, None)
        }
    }
}
