//! The grammar and the help of the command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueHint};
use clap_complete::Shell;
use leaktop_view::diff::Increase;

use super::install::Host;
use super::scenario::{Training, scenarios};
use crate::options::{Options, Showing, ignored_name};
use crate::size::parse_increase;

/// Finds, explains and stops memory leaks in libtorch and PyTorch training, while it runs
#[derive(Parser)]
#[command(
    name = "leaktop",
    bin_name = "leaktop",
    version,
    max_term_width = 110,
    after_help = "\
Examples:
  leaktop demo                                  watch a model leak; press n or d to stop it
  leaktop run train.py --lr 0.1                 watch your own script, unmodified
  leaktop run --fix auto --headless train.py    keep an unattended job alive
  leaktop attach                                join a job that is already running
  leaktop fix train.py                          write the patch, and prove it by a rerun
  leaktop compare train.py                      try the live fixes side by side
  leaktop replay run.jsonl                      open a recording
  leaktop diff main.json branch.json            see which line has raised the peak

Exit codes: the program's own; 3 for a leak under --fail-on-leak, or over --max-peak; 4 if --fail-on-leak cannot show the run to be healthy; 2 for wrong usage; 1 for other failures."
)]
pub struct Cli {
    #[command(subcommand)]
    pub action: Action,
}

#[derive(Subcommand)]
pub enum Action {
    /// Train a built-in model that leaks, or only seems to
    #[command(after_help = "\
Examples:
  leaktop demo
  leaktop demo --list
  leaktop demo stored-outputs --steps 200 --fix detach:validate@100 --headless")]
    Demo(DemoArgs),
    /// Watch a Python program, or a Rust program that uses leaktop::Monitor
    #[command(
        override_usage = "leaktop run [OPTIONS] SCRIPT.py [ARGS]...\n       leaktop run [OPTIONS] -m MODULE [ARGS]...\n       leaktop run [OPTIONS] -- COMMAND [ARGS]...",
        after_help = "\
Options come before the script; what follows it is the script's.

Examples:
  leaktop run train.py --lr 0.1
  leaktop run --fail-on-leak --report leaks.html -m my_package.train
  leaktop run -- target/release/train
  leaktop run -- torchrun --nproc-per-node 2 train.py"
    )]
    Run(RunArgs),
    /// Join a job that is already running, whether or not leaktop has started it
    #[command(after_help = "\
Quitting leaves the job running. A fix that is on then stays on, unless you switch it off.

Examples:
  leaktop attach
  leaktop attach 4242
  leaktop attach --headless --duration 60 --report leaks.html 4242")]
    Attach(AttachArgs),
    /// Run the same training once per fix, and say which fix to commit
    #[command(
        override_usage = "leaktop compare [SCENARIO] [OPTIONS]\n       leaktop compare [OPTIONS] SCRIPT.py [ARGS]...\n       leaktop compare [OPTIONS] -- COMMAND [ARGS]...",
        after_help = "Each --fix adds a run, called a lane. With none, the lanes try no_grad and detach on the leak.
Your program runs once per lane. Each lane sees your files as they are now, and what it writes is thrown away.

Examples:
  leaktop compare stored-outputs
  leaktop compare --sequential train.py --epochs 2
  leaktop compare --fix detach:train.py:37 --fix no_grad:train.py:35 train.py"
    )]
    Compare(CompareArgs),
    /// Find the edits that cure a program's leaks, prove them by reruns, and print them as a diff
    #[command(
        override_usage = "leaktop fix [OPTIONS] SCRIPT.py [ARGS]...\n       leaktop fix [OPTIONS] -m MODULE [ARGS]...\n       leaktop fix [OPTIONS] -- COMMAND [ARGS]...",
        after_help = "\
Your program runs several times. Each run sees your files as they are now, and what it writes is thrown away.
The exit code is that of --fail-on-leak for the patched program: 0 if it is healthy, 3 if it still leaks, or else 4.

Examples:
  leaktop fix train.py --epochs 2 > leak.diff
  leaktop fix --write --steps 200 train.py
  leaktop fix -- cargo run --release"
    )]
    Fix(FixArgs),
    /// Open a recording, or a folder with one for each rank
    #[command(after_help = "\
Examples:
  leaktop replay run.jsonl
  leaktop replay /shared/job-42/ --follow
  leaktop replay run.jsonl.gz --headless --report run.html")]
    Replay(ReplayArgs),
    /// Say what has changed between two runs: the peak by line, the leaks and the step time
    #[command(after_help = "\
With --max-increase it is a gate. It then exits with 3 if the peak rose by more, or AFTER has a new leak or ran out of
memory; and with 4 if AFTER has new unproven growth, or did not run to its end.

Examples:
  leaktop diff main.json branch.json
  leaktop diff --max-increase 10% --report comment.md main.json branch.json")]
    Diff(DiffArgs),
    /// Say which libtorch, GPU, driver and compiler were found, and how to mend what is missing
    Doctor,
    /// Print the completion script for a shell
    #[command(after_help = "Example:\n  leaktop completions bash > ~/.local/share/bash-completion/completions/leaktop")]
    Completions {
        /// The shell to complete in
        shell: Shell,
    },
}

#[derive(Args)]
pub struct DemoArgs {
    /// One of those that --list names [default: the first]
    pub scenario: Option<String>,
    /// List the scenarios
    #[arg(long)]
    pub list: bool,
    #[command(flatten)]
    pub options: Options,
    #[command(flatten)]
    pub training: Training,
    /// Stop once the demo has taken this much memory [default: 4096, or a third of what is free]
    #[arg(long, value_name = "MIB")]
    pub memory_limit: Option<u64>,
}

#[derive(Args)]
pub struct ProgramArgs {
    /// The program is a Python module, as with python -m
    #[arg(short = 'm')]
    pub is_module: bool,
    /// The script, module or command, and its arguments
    #[arg(trailing_var_arg = true, value_name = "PROGRAM", value_hint = ValueHint::CommandWithArguments)]
    pub words: Vec<OsString>,
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub program: ProgramArgs,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Args)]
pub struct AttachArgs {
    /// The training process, or its launcher [default: list your jobs, and ask]
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    pub pid: Option<i32>,
    /// Leave after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub duration: Option<Duration>,
    #[command(flatten)]
    pub options: Options,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("give seconds, as in 30 or 0.5")
}

#[derive(Args)]
pub struct CompareArgs {
    #[command(flatten)]
    pub program: ProgramArgs,
    /// Run one lane at a time, for a device too small for all of them
    #[arg(long)]
    pub sequential: bool,
    /// Let the lanes read and write your real files; LEAKTOP_LANE tells each which lane it is
    #[arg(long)]
    pub in_place: bool,
    #[command(flatten)]
    pub options: Options,
    #[command(flatten)]
    pub training: Training,
}

#[derive(Args)]
pub struct FixArgs {
    #[command(flatten)]
    pub program: ProgramArgs,
    /// Apply the patch to your files, unless one has changed meanwhile
    #[arg(long)]
    pub write: bool,
    /// Stop each run after this many steps [default: run the program to its end]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub steps: Option<u64>,
    /// Take the growth of this holder, scope or file:line as intended; repeatable [env: LEAKTOP_IGNORE]
    #[arg(long, value_name = "WHAT", value_delimiter = ',', value_parser = ignored_name)]
    pub ignore: Vec<String>,
    /// Log each run in place of drawing it; the default with no terminal [env: LEAKTOP_HEADLESS=1]
    #[arg(long)]
    pub headless: bool,
}

#[derive(Args)]
pub struct ReplayArgs {
    /// The file or folder that --record wrote; gzip is fine
    #[arg(value_name = "FILE|DIR")]
    pub path: PathBuf,
    /// Keep reading a job that is still running
    #[arg(long)]
    pub follow: bool,
    #[command(flatten)]
    pub showing: Showing,
}

#[derive(Args)]
pub struct DiffArgs {
    /// The baseline: a JSON report, a recording, or a folder of recordings
    pub before: PathBuf,
    /// The run to judge, in any of those forms
    pub after: PathBuf,
    /// Fail if the peak rose by more than this, as in 10% or 200MiB, or there is a new leak [env: LEAKTOP_MAX_INCREASE]
    #[arg(long, value_name = "PERCENT|SIZE", value_parser = parse_increase, allow_hyphen_values = true)]
    pub max_increase: Option<Increase>,
    /// Also write the result as .md for a pull request, .json or .html; repeatable
    #[arg(long, value_name = "FILE")]
    pub report: Vec<PathBuf>,
    /// Replace a file that exists even if it is not a leaktop diff [env: LEAKTOP_OVERWRITE=1]
    #[arg(long)]
    pub overwrite: bool,
}

impl Cli {
    pub fn read(mut args: Vec<OsString>, host: &Host) -> Result<Self, clap::Error> {
        let cli = Self::try_parse_from(&args)?;
        // What follows a script is the script's, but what follows a scenario is ours: read it again, scenario last.
        if let Action::Compare(CompareArgs { program: ProgramArgs { words, is_module: false }, .. }) = &cli.action
            && words.len() > 1
            && scenarios(host).iter().any(|scenario| words[0] == scenario.name)
        {
            let first = args.len() - words.len();
            args[first..].rotate_left(1);
            return Self::try_parse_from(args);
        }
        Ok(cli)
    }
}
