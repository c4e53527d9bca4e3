//! `leaktop run`: one program, watched from its parent.

use leaktop_protocol::finding::Verdict;
use leaktop_tui::{Exit, Mode};

use super::args::RunArgs;
use super::children::{Children, prepare};
use super::codes::exit_code;
use super::install::Host;
use crate::error::Error;
use crate::options::Options;
use crate::rank;
use crate::settings::Settings;
use crate::stderr::say;
use crate::supervise::child::{Job, Keyboard, Program, Relay, Supervisor, Turns, closing_signals};
use crate::transport::socket::Connections;
use crate::viewer::Intake;

pub fn run(args: RunArgs, host: &Host) -> Result<i32, Error> {
    let options = args.options.or(&Settings::find()?)?.with_own_files(rank::label_of_viewer(&args.program.words));
    args.program.refuse_stored_run()?;
    let program = Program::resolve(&args.program.words, args.program.is_module, || host.python())?;
    watch(&program, &options, Mode::Attached, args.program.misplaced_options("run"))
}

pub fn watch(program: &Program, options: &Options, mode: Mode, warning: Option<String>) -> Result<i32, Error> {
    let workspace = prepare(program, options)?;
    let intake = Intake::open(program.title.clone(), Vec::new(), options)?.open_to_visitors();
    warning.into_iter().for_each(|warning| intake.warn(warning));
    let viewer = intake.viewer.clone();
    closing_signals(&viewer.interrupt)?;
    let screen = viewer.open_screen(&options.showing);

    let mut command = workspace.command(program);
    options.pass_to(&mut command, &options.fix);
    let mut relay = Relay::new(viewer.output.clone(), screen.is_some());
    let pty = screen.is_some().then(|| relay.lend_terminal(&mut command)).transpose()?;
    command.envs((screen.is_some() && mode == Mode::Demo).then_some(("LEAKTOP_PACED", "1")));
    let mut connections = Connections::new(intake);
    // Headless, the program stays in the terminal's foreground, where it can read its input.
    let job = Job::new(command, &mut connections, &workspace.socket(0), screen.is_some())?;
    let orders = flume::unbounded();
    let keyboard =
        pty.map(|pty| Keyboard::new(pty, job.pid.clone(), relay.outlet.clone(), orders.0.clone(), viewer.clone()));
    let (supervisor, are_users) = (Supervisor::new(connections, vec![job])?, mode == Mode::Attached);
    let children = Children { supervisor, turns: Turns::Together, are_users, orders, relay, keyboard };
    let (outcome, exit) = children.show(&viewer, screen, mode)?;
    let code = if mode == Mode::Demo && exit == Some(Exit::StopTraining) { 0 } else { outcome.code };
    let board = viewer.board.lock();
    if mode == Mode::Attached && board.verdict() == Verdict::Leak {
        say("run `leaktop fix` instead of `leaktop run` to try edits for this and prove them by a rerun");
    }
    Ok(exit_code(&board, &options.showing, code, outcome.written))
}
