//! Owns the processes of `run` and `compare`: starts them, signals them, and carries their output and input.

mod job;
mod keyboard;
mod program;
mod pty;
mod relay;
mod signals;
mod supervisor;
mod turns;
mod witness;
mod workspace;

pub use self::job::Job;
pub use self::keyboard::Keyboard;
pub use self::program::{Program, find_python, python_module};
pub use self::relay::Relay;
pub use self::signals::closing_signals;
pub use self::supervisor::{Order, Outcome, Supervisor};
pub use self::turns::{FirstLane, Turns, assign_ports};
pub use self::workspace::Workspace;
