//! The `leaktop` command.

mod args;
mod attach;
mod children;
mod codes;
mod compare;
mod demo;
mod device;
mod diff;
mod doctor;
mod fix;
mod install;
mod job_list;
mod lane_files;
mod mistakes;
mod replay;
mod run;
mod scenario;
#[cfg(feature = "tch")]
mod training;

use std::ffi::OsString;
use std::io;
use std::sync::Arc;

use clap::CommandFactory;
use signal_hook::consts::SIGXFSZ;

use self::args::{Action, Cli};
use self::codes::{FAILURE_CODE, USAGE_CODE};
pub use self::install::Host;
use crate::error::Error;
use crate::stderr::{say, write_to};
use crate::supervise::isolation::{HELPER_FLAG, run_helper};

/// Runs the command and gives its exit code. `args` start with the command's own name.
pub fn main(args: Vec<OsString>, host: Host) -> i32 {
    // A recording that outgrows `ulimit -f` then fails as on a full disk, and does not kill us.
    let _ = signal_hook::flag::register(SIGXFSZ, Arc::default());
    if args.get(1).is_some_and(|first| first == HELPER_FLAG) {
        return run_helper(&args[1..]);
    }
    let action = match Cli::read(args.clone(), &host) {
        Ok(cli) => cli.action,
        Err(error) => {
            if let Some(hint) = mistakes::missing_command(&args).filter(|_| error.use_stderr()) {
                say(format!("error: {hint}"));
                return USAGE_CODE;
            }
            let _ = error.print();
            return error.exit_code();
        }
    };
    let code = match action {
        Action::Demo(args) => demo::demo(args, &host),
        Action::Run(args) => run::run(args, &host),
        Action::Attach(args) => attach::attach(args, &host),
        Action::Compare(args) => compare::compare(args, &host),
        Action::Fix(args) => fix::fix(args, &host),
        Action::Replay(args) => replay::replay(args),
        Action::Diff(args) => diff::diff(args),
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
