//! `leaktop run`: one program, watched from its parent.

use leaktop_tui::{Exit, Mode, Screen};

use super::args::RunArgs;
use super::{Host, exit_code};
use crate::Error;
use crate::child::{Job, Order, Outcome, Program, Relay, Signals, Supervisor, Workspace, closing_signals};
use crate::options::Options;
use crate::viewer::{Hub, Reports, Viewer, join, say, spawn};

pub fn run(args: RunArgs, host: &Host) -> Result<i32, Error> {
    let options = args.options.or_env()?;
    let program = Program::resolve(&args.program.words, args.program.is_module, || host.python())?;
    watch(&program, &options, Mode::Attached)
}

/// Does the quick checks before the slow one, and all before a file is made.
pub fn prepare(program: &Program, options: &Options) -> Result<Workspace, Error> {
    Reports::check(&options.showing.report, options.record.as_deref())?;
    program.prepare()?;
    Workspace::create()
}

pub fn watch(program: &Program, options: &Options, mode: Mode) -> Result<i32, Error> {
    let workspace = prepare(program, options)?;
    let hub = Hub::open(program.title.clone(), Vec::new(), options)?;
    let viewer = hub.viewer.clone();
    closing_signals(&viewer.interrupt)?;
    let screen = viewer.open_screen(&options.showing);

    let mut command = workspace.command(program);
    options.pass_to(&mut command, &options.fix);
    let mut relay = Relay::new(viewer.output.clone(), screen.is_some());
    if screen.is_some() {
        relay.lend_terminal(&mut command)?;
        command.envs((mode == Mode::Demo).then_some(("LEAKTOP_PACED", "1")));
    }
    // Headless, the program stays in the terminal's foreground, where it can read its input.
    let job = Job::new(command, &workspace.socket(0), screen.is_some())?;
    let supervisor = Supervisor::new(hub, vec![job], Signals::catch(screen.is_some())?);
    let (outcome, exit) = attend(supervisor, 1, &viewer, screen.map(|screen| (screen, mode)), relay)?;
    let code = if mode == Mode::Demo && exit == Some(Exit::StopTraining) { 0 } else { outcome.code };
    Ok(exit_code(&viewer.board.lock(), &options.showing, code, outcome.written))
}

/// Shows the children until they have ended and the user has seen enough. Also gives how the screen closed.
pub fn attend(
    supervisor: Supervisor,
    at_once: usize,
    viewer: &Viewer,
    screen: Option<(Screen, Mode)>,
    mut relay: Relay,
) -> Result<(Outcome, Option<Exit>), Error> {
    let (orders, taken) = flume::unbounded();
    let supervising = spawn("children", move || Ok(supervisor.run(at_once, &taken)))?;
    let exit = screen.map(|(screen, mode)| {
        let sender = orders.clone();
        let exit = viewer.show(screen, mode, move |run, command| drop(sender.send(Order::Command(run, command))));
        let order = match (exit, mode) {
            (Exit::StopTraining, Mode::Attached) => Order::Interrupt,
            (Exit::StopTraining, _) => Order::Dismiss,
            _ => Order::Leave,
        };
        let is_training = orders.send(order).is_ok();
        relay.release();
        if is_training && exit == Exit::LeaveRunning {
            say("training goes on, with the log in place of the screen");
        }
        exit
    });
    viewer.log(|| relay.finish());
    Ok((join(supervising)?, exit))
}
