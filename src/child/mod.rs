//! Watches programs in processes of their own, which send their events over a private socket.

mod connection;
mod job;
mod output;
mod program;
mod signals;
mod supervisor;

pub use self::job::Job;
pub use self::output::Relay;
pub use self::program::{Program, Workspace, find_python, python_module};
pub use self::signals::{Signals, closing_signals};
pub use self::supervisor::{Order, Outcome, Supervisor};
