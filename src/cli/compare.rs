//! `leaktop compare`: the same training once per fix, each in a process of its own.

use std::slice;

use leaktop_probe::die_with_parent;
use leaktop_protocol::command::{FixKind, FixPlan};
use leaktop_protocol::lane::LanePlan;
use leaktop_tui::{Exit, Mode};

use super::args::{CompareArgs, ProgramArgs};
use super::children::{Children, prepare};
use super::codes::{FAILURE_CODE, exit_code};
use super::install::Host;
use super::scenario::{Scenario, Training, scenario_names, scenarios};
use crate::child::{Job, Program, Relay, Supervisor, closing_signals};
use crate::error::Error;
use crate::options::{LANE, variable};
use crate::socket::Connections;
use crate::viewer::Intake;

/// Enough for every scenario's leak to be found and its fixes measured.
const SCENARIO_STEPS: u64 = 400;

/// Also says whether it is the user's own.
fn choose_program(args: &CompareArgs, fixes: &[FixPlan], host: &Host) -> Result<(Program, bool), Error> {
    let ProgramArgs { words, is_module } = &args.program;
    let name = words.first().map(|word| word.to_string_lossy());
    if !is_module && name.as_ref().is_none_or(|name| scenarios(host).iter().any(|scenario| scenario.name == name)) {
        let training = Training { steps: args.training.steps.or(Some(SCENARIO_STEPS)), ..args.training.clone() };
        return Ok((Scenario::choose(host, name.as_deref(), fixes)?.program(host, &training)?, false));
    }
    let program = Program::resolve(words, *is_module, || host.python()).map_err(|error| match error {
        Error::Setting(why) if name.is_some_and(|name| !name.contains(['.', '/'])) && !is_module => {
            Error::Setting(format!("{why}; the scenarios are {}", scenario_names(host)))
        }
        error => error,
    })?;
    if args.training != Training::default() {
        let cure = format!("if {} takes them, put them after its name", program.title);
        return Err(Error::Setting(format!("--steps, --seed and --device are for the built-in scenarios; {cure}")));
    }
    Ok((program, true))
}

pub fn compare(args: CompareArgs, host: &Host) -> Result<i32, Error> {
    let options = args.options.clone().or_env()?;
    let mut fixes = options.fix.clone();
    if fixes.is_empty() {
        fixes = [FixKind::NoGrad, FixKind::Detach].map(|kind| FixPlan::Auto(Some(kind))).into();
    }
    if let Some(twice) = (1..fixes.len()).find(|&index| fixes[..index].contains(&fixes[index])) {
        return Err(Error::Setting(format!(
            "--fix {} is given twice; each makes a lane, so give it once",
            fixes[twice]
        )));
    }
    let (program, is_users) = choose_program(&args, &fixes, host)?;
    let workspace = prepare(&program, &options)?;
    let lanes = LanePlan::all(&fixes);
    let intake = Intake::open(program.title.clone(), lanes.clone(), &options)?;
    if is_users {
        intake.warn(format!(
            "{} runs {} times, so it writes its own files once per lane; {LANE} tells it which lane it is",
            program.title,
            lanes.len()
        ));
    }
    let viewer = intake.viewer.clone();
    closing_signals(&viewer.interrupt)?;
    let screen = viewer.open_screen(&options.showing);

    let relay = Relay::new(viewer.output.clone(), screen.is_some());
    let mut connections = Connections::new(intake);
    let plans = [&[][..]].into_iter().chain(fixes.iter().map(slice::from_ref));
    let jobs = lanes.iter().zip(plans).enumerate().map(|(index, (lane, plan))| {
        let mut command = workspace.command(&program);
        options.pass_to(&mut command, plan);
        command.env(LANE, &lane.name);
        // Threads that spin while they wait would starve the other lanes.
        if !args.sequential && variable("OMP_WAIT_POLICY").is_none() {
            command.env("OMP_WAIT_POLICY", "PASSIVE");
        }
        relay.label(&mut command, &lane.name)?;
        die_with_parent(&mut command);
        Job::new(command, &mut connections, &workspace.socket(index), true)
    });
    let jobs = jobs.collect::<Result<_, _>>()?;
    let supervisor = Supervisor::new(connections, jobs)?;
    let at_once = if args.sequential { 1 } else { lanes.len() };
    let children = Children { supervisor, at_once, orders: flume::unbounded(), relay, keyboard: None };
    let (outcome, exit) = children.show(&viewer, screen, Mode::Compare)?;

    // A lane that dies is a result, but a comparison in which nothing trained is none.
    let board = viewer.board.lock();
    let has_nothing_trained = board.runs.iter().all(|run| run.last.is_none()) && exit != Some(Exit::StopTraining);
    let code =
        outcome.signal.map_or(if has_nothing_trained { FAILURE_CODE } else { 0 }, |signal| 128 + signal.as_raw());
    Ok(exit_code(&board, &options.showing, code, outcome.written))
}
