//! `leaktop compare`: the same training once per fix, each in a process of its own.

use std::process::Command;
use std::slice;

use leaktop_protocol::command::{FixKind, FixPlan};
use leaktop_protocol::lane::LanePlan;
use leaktop_tui::{Exit, Mode};

use super::args::{CompareArgs, ProgramArgs};
use super::children::{Children, prepare};
use super::codes::{FAILURE_CODE, exit_code};
use super::install::Host;
use super::lane_files;
use super::scenario::{Scenario, Training, scenario_names, scenarios};
use crate::error::Error;
use crate::options::{LANE, variable};
use crate::rank;
use crate::settings::Settings;
use crate::supervise::child::{FirstLane, Job, Program, Relay, Supervisor, Turns, assign_ports, closing_signals};
use crate::transport::socket::Connections;
use crate::viewer::{Intake, Viewer};

/// Also says whether it is the user's own.
fn choose_program(args: &CompareArgs, fixes: &[FixPlan], host: &Host) -> Result<(Program, bool), Error> {
    let ProgramArgs { words, is_module } = &args.program;
    let name = words.first().map(|word| word.to_string_lossy());
    if !is_module && name.as_ref().is_none_or(|name| scenarios(host).iter().any(|scenario| scenario.name == name)) {
        let training = args.training.clone().with_end(fixes);
        return Ok((Scenario::choose(host, name.as_deref(), fixes)?.program(host, &training, None)?, false));
    }
    args.program.refuse_stored_run()?;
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

/// Gives each lane a port of its own where that is possible, and says which lanes may run together.
fn plan_turns(args: &CompareArgs, commands: &mut [Command], viewer: &Viewer) -> Turns {
    // The ranks of other machines and tasks expect the port that the user has chosen, in every lane.
    if args.sequential || rank::is_part_of_larger_job(&args.program.words) {
        return Turns::OneByOne;
    }
    let is_standalone = args.program.words.iter().any(|word| word == "--standalone");
    Turns::Undecided(FirstLane::new(viewer.clone(), assign_ports(commands).ok().flatten(), is_standalone))
}

pub fn compare(args: CompareArgs, host: &Host) -> Result<i32, Error> {
    let options =
        args.options.clone().or(&Settings::find()?)?.with_own_files(rank::label_of_viewer(&args.program.words));
    let mut fixes = options.fix.clone();
    if fixes.is_empty() {
        fixes = [FixKind::NoGrad, FixKind::Detach].map(|kind| FixPlan::Auto(Some(kind))).into();
    }
    if let Some(twice) = (1..fixes.len()).find(|&index| fixes[..index].contains(&fixes[index])) {
        return Err(Error::Setting(format!(
            "--fix {} is given twice; each --fix adds a run to the comparison, so give it once",
            fixes[twice]
        )));
    }
    let (program, is_users) = choose_program(&args, &fixes, host)?;
    let workspace = prepare(&program, &options)?;
    let lanes = LanePlan::all(&fixes);
    // The built-in scenarios write no files.
    let mut isolation = match is_users && !args.in_place {
        true => lane_files::isolate(&program, &workspace, &options.showing, host)?,
        false => None,
    };
    let mut intake = Intake::open(program.title.clone(), lanes.clone(), &options)?;
    if let Some(warning) = lane_files::warning(isolation.as_ref(), &program, lanes.len()).filter(|_| is_users) {
        intake.warn(warning);
    }
    args.program.misplaced_options("compare").into_iter().for_each(|warning| intake.warn(warning));
    let viewer = intake.viewer.clone();
    closing_signals(&viewer.interrupt)?;
    let screen = viewer.open_screen(&options.showing);

    let mut relay = Relay::new(viewer.output.clone(), screen.is_some());
    let mut commands = Vec::new();
    for (lane, plan) in lanes.iter().zip([&[][..]].into_iter().chain(fixes.iter().map(slice::from_ref))) {
        let view = isolation.as_mut().map(|isolation| isolation.view(&program));
        let mut command = workspace.command(view.as_ref().map_or(&program, |view| &view.program));
        intake.path_prefixes.extend(view.and_then(|view| view.path_prefix));
        options.pass_to(&mut command, plan);
        command.env(LANE, &lane.name);
        // Threads that spin while they wait would starve the other lanes.
        if !args.sequential && variable("OMP_WAIT_POLICY").is_none() {
            command.env("OMP_WAIT_POLICY", "PASSIVE");
        }
        relay.label(&mut command, &lane.name)?;
        commands.push(command);
    }
    let turns = if is_users || args.sequential { plan_turns(&args, &mut commands, &viewer) } else { Turns::Together };
    let mut connections = Connections::new(intake);
    let job = |(index, command)| Job::new(command, &mut connections, &workspace.socket(index), true);
    let jobs = commands.into_iter().enumerate().map(job).collect::<Result<_, _>>()?;
    let supervisor = Supervisor::new(connections, jobs)?;
    let children =
        Children { supervisor, turns, are_users: is_users, orders: flume::unbounded(), relay, keyboard: None };
    let (outcome, exit) = children.show(&viewer, screen, Mode::Compare)?;

    // A lane that dies is a result, but a comparison in which nothing trained is none.
    let board = viewer.board.lock();
    let has_nothing_trained = board.runs.iter().all(|run| run.last.is_none()) && exit != Some(Exit::StopTraining);
    let code =
        outcome.signal.map_or(if has_nothing_trained { FAILURE_CODE } else { 0 }, |signal| 128 + signal.as_raw());
    Ok(exit_code(&board, &options.showing, code, outcome.written))
}
