//! `leaktop run`: one program, watched from its parent.

use std::thread;

use flume::{Receiver, Sender};
use leaktop_tui::{Exit, Mode, Prompts, Screen};

use super::args::RunArgs;
use super::{Host, exit_code};
use crate::Error;
use crate::child::{Job, Keyboard, Order, Outcome, Program, Relay, Supervisor, Workspace, closing_signals};
use crate::options::Options;
use crate::socket::Connections;
use crate::viewer::{Hub, Reports, Viewer, join, say_on_fresh_line, spawn};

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
    let pty = screen.is_some().then(|| relay.lend_terminal(&mut command)).transpose()?;
    command.envs((screen.is_some() && mode == Mode::Demo).then_some(("LEAKTOP_PACED", "1")));
    let mut connections = Connections::new(hub);
    // Headless, the program stays in the terminal's foreground, where it can read its input.
    let job = Job::new(command, &mut connections, &workspace.socket(0), screen.is_some())?;
    let orders = flume::unbounded();
    let keyboard =
        pty.map(|pty| Keyboard::new(pty, job.pid.clone(), relay.outlet.clone(), orders.0.clone(), viewer.clone()));
    let children =
        Children { supervisor: Supervisor::new(connections, vec![job])?, at_once: 1, orders, relay, keyboard };
    let (outcome, exit) = children.show(&viewer, screen, mode)?;
    let code = if mode == Mode::Demo && exit == Some(Exit::StopTraining) { 0 } else { outcome.code };
    Ok(exit_code(&viewer.board.lock(), &options.showing, code, outcome.written))
}

/// Children that are ready to start.
pub struct Children {
    pub supervisor: Supervisor,
    pub at_once: usize,
    pub orders: (Sender<Order>, Receiver<Order>),
    pub relay: Relay,
    /// For a child that has a terminal of its own.
    pub keyboard: Option<Keyboard>,
}

impl Children {
    /// Shows them until they have ended and the user has seen enough. Also gives how the screen closed.
    pub fn show(self, viewer: &Viewer, screen: Option<Screen>, mode: Mode) -> Result<(Outcome, Option<Exit>), Error> {
        let Self { supervisor, at_once, orders: (orders, taken), mut relay, mut keyboard } = self;
        // Not `spawn`, whose blocked signals the children would inherit.
        let thread = thread::Builder::new().name("leaktop-children".to_owned());
        let supervising = thread.spawn(move || Ok(supervisor.run(at_once, &taken)));
        let supervising = supervising.map_err(Error::cannot("start a thread"))?;
        let exit = screen.map(|screen| {
            let (sender, prompts) = (orders.clone(), keyboard.as_mut().map(|keyboard| keyboard as &mut dyn Prompts));
            let send = move |run, command| drop(sender.send(Order::Command(run, command)));
            let exit = viewer.show(screen, mode, prompts, send);
            let order = match (exit, mode) {
                (Exit::StopTraining, Mode::Attached) => Order::Interrupt,
                (Exit::StopTraining, _) => Order::Terminate,
                _ => Order::Leave,
            };
            let is_training = orders.send(order).is_ok();
            relay.release();
            if is_training && exit == Exit::LeaveRunning {
                let news = "training goes on, with the log in place of the screen";
                say_on_fresh_line(std::io::stderr(), &[news.to_owned()]);
            }
            exit
        });
        let serving = keyboard.and_then(|keyboard| spawn("keyboard", move || keyboard.serve_without_screen()).ok());
        viewer.log(mode, || {
            let _ = serving.map(|serving| serving.join());
            relay.finish();
        });
        Ok((join(supervising)?, exit))
    }
}
