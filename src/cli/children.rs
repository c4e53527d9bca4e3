//! What `run` and `compare` share: getting ready for children, and showing them.

use std::thread;

use flume::{Receiver, Sender};
use leaktop_tui::{Exit, Mode, Prompts, Screen};

use crate::error::Error;
use crate::options::Options;
use crate::stderr::say_on_fresh_line;
use crate::supervise::child::{Keyboard, Order, Outcome, Program, Relay, Supervisor, Turns, Workspace};
use crate::threads::{join, spawn};
use crate::viewer::{Intake, Viewer};

/// Checks the files' paths, which is quick, and then the program, which may compile the shim. It writes no recording.
pub fn prepare(program: &Program, options: &Options) -> Result<Workspace, Error> {
    Intake::check(options)?;
    program.prepare()?;
    Workspace::create()
}

/// Children that are ready to start.
pub struct Children {
    pub supervisor: Supervisor,
    pub turns: Turns,
    /// Whether they run the user's own program, and not a built-in scenario.
    pub are_users: bool,
    pub orders: (Sender<Order>, Receiver<Order>),
    pub relay: Relay,
    /// For a child that has a terminal of its own.
    pub keyboard: Option<Keyboard>,
}

impl Children {
    /// Shows them until they have ended and the user has seen enough. Also gives how the screen closed.
    pub fn show(self, viewer: &Viewer, screen: Option<Screen>, mode: Mode) -> Result<(Outcome, Option<Exit>), Error> {
        let Self { supervisor, turns, are_users, orders: (orders, taken), mut relay, mut keyboard } = self;
        // Not `spawn`, whose blocked signals the children would inherit.
        let thread = thread::Builder::new().name("leaktop-children".to_owned());
        let supervising = thread.spawn(move || Ok(supervisor.run(turns, &taken)));
        let supervising = supervising.map_err(Error::cannot("start a thread"))?;
        let exit = screen.map(|screen| {
            let (sender, prompts) = (orders.clone(), keyboard.as_mut().map(|keyboard| keyboard as &mut dyn Prompts));
            let send = move |run, command| drop(sender.send(Order::Command(run, command)));
            let exit = viewer.show(screen, mode, prompts, send);
            let order = match exit {
                Exit::StopTraining if are_users => Order::Interrupt,
                Exit::StopTraining => Order::Terminate,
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
