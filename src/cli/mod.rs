//! The `leaktop` command.

mod args;
mod compare;
mod demo;
mod doctor;
mod replay;
mod run;
#[cfg(feature = "tch")]
mod training;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use clap::CommandFactory;
use leaktop_protocol::finding::Verdict;
use leaktop_view::board::Board;
use signal_hook::consts::SIGXFSZ;

use self::args::{Action, Cli};
use crate::Error;
use crate::child::find_python;
use crate::options::{LEAK_CODE, Showing};
use crate::viewer::{say, write_to};

const FAILURE_CODE: i32 = 1;
const USAGE_CODE: i32 = 2;

/// How the command was installed.
#[derive(Clone, Debug)]
pub enum Host {
    /// By Cargo, with libtorch linked.
    #[cfg(feature = "tch")]
    Cargo,
    /// By pip.
    Wheel {
        /// The Python that has the package.
        python: PathBuf,
        /// The script that `demo` runs.
        demo_script: PathBuf,
    },
}

impl Host {
    /// The Python that runs scripts.
    fn python(&self) -> Result<PathBuf, Error> {
        match self {
            Self::Wheel { python, .. } if crate::options::variable("LEAKTOP_PYTHON").is_none() => Ok(python.clone()),
            _ => find_python(),
        }
    }
}

/// Runs the command and gives its exit code. `args` start with the command's own name.
pub fn main(args: Vec<OsString>, host: Host) -> i32 {
    let action = match Cli::read(args, &host) {
        Ok(cli) => cli.action,
        Err(error) => {
            let _ = error.print();
            return error.exit_code();
        }
    };
    // A recording that outgrows `ulimit -f` then fails as on a full disk, and does not kill us.
    let _ = signal_hook::flag::register(SIGXFSZ, Arc::default());
    let code = match action {
        Action::Demo(args) => demo::demo(args, &host),
        Action::Run(args) => run::run(args, &host),
        Action::Compare(args) => compare::compare(args, &host),
        Action::Replay(args) => replay::replay(args),
        Action::Doctor => Ok(doctor::doctor(&host)),
        Action::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "leaktop", &mut script);
            write_to(io::stdout(), &script);
            Ok(0)
        }
    };
    code.unwrap_or_else(|error| {
        say(format!("error: {error}"));
        if matches!(error, Error::Setting(_)) { USAGE_CODE } else { FAILURE_CODE }
    })
}

/// A leak comes before the program's own code, and that before a report that could not be written.
fn exit_code(board: &Board, showing: &Showing, own: i32, written: Result<(), Error>) -> i32 {
    let is_written = written.inspect_err(|error| say(format!("error: {error}"))).is_ok();
    // A gate that has seen no step must not pass.
    let is_blind = showing.fail_on_leak && board.runs.iter().all(|run| run.last.is_none());
    match own {
        _ if showing.fail_on_leak && board.verdict() == Verdict::Leak => LEAK_CODE,
        0 if !is_written || is_blind => FAILURE_CODE,
        own => own,
    }
}
