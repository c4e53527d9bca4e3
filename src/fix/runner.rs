//! Runs the program once, in a private view of the files in which some are replaced.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};
use std::{mem, thread};

use bstr::ByteSlice;
use flume::Sender;
use leaktop_patch::Sources;
use leaktop_protocol::event::Event;
use leaktop_view::board::Board;
use parking_lot::Mutex;
use rustix::process::Signal;

use super::attempt::{Attempt, Extent};
use super::training::Training;
use super::written::Written;
use crate::error::Error;
use crate::options::{HOLD_AT, LANE, Options, PROOF, variable};
use crate::supervise::child::{Job, Order, Program, Supervisor, Turns, Workspace, closing_signals};
use crate::supervise::isolation::Isolation;
use crate::threads::join;
use crate::transport::socket::Connections;
use crate::viewer::{Intake, Viewer};

const TICK: Duration = Duration::from_millis(100);
/// A program that has been interrupted gets this long to end, and the other ranks this long to reach the last step.
const PATIENCE: Duration = Duration::from_secs(15);
/// An edit may make a program hang. It is given up on once it has been silent for this long, and for several times
/// as long as the first run took.
const LEAST_SILENCE: Duration = Duration::from_secs(300);
const SILENCE_FACTOR: u32 = 3;
const ERROR_LINES: usize = 20;
/// The Python agent seeds the generators if this is set, and writes the values of a survey to that file.
const SEED: &str = "LEAKTOP_SEED";
const VALUES: &str = "LEAKTOP_VALUES";

/// What one run is to do.
#[derive(Clone, Copy)]
pub struct Plan<'a> {
    pub sources: &'a Sources,
    pub last_step: Option<u64>,
    /// The run ends as soon as its parameters differ from these.
    pub reference: Option<&'a Training>,
}

pub struct Runner {
    pub program: Program,
    workspace: Workspace,
    isolation: Isolation,
    options: Options,
    runs: usize,
    first_duration: Option<Duration>,
    interrupt: Arc<AtomicBool>,
    /// The signal that has told leaktop to end, if it came during a run.
    pub signal: Option<Signal>,
}

impl Runner {
    pub fn new(program: Program, workspace: Workspace, isolation: Isolation, options: Options) -> Result<Self, Error> {
        let interrupt = Arc::default();
        closing_signals(&interrupt)?;
        Ok(Self { program, workspace, isolation, options, runs: 0, first_duration: None, interrupt, signal: None })
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupt.load(Relaxed)
    }

    fn values_file(&self) -> PathBuf {
        self.workspace.path().join(format!("{}.values", self.runs))
    }

    /// What the expressions of a survey have reported in the latest run.
    pub fn reported_values(&self) -> String {
        fs::read_to_string(self.values_file()).unwrap_or_default()
    }

    /// The command, and what the program's paths have in front of the real ones.
    fn command(&mut self, plan: Plan) -> io::Result<(Command, Option<PathBuf>)> {
        let mut replacements = Vec::new();
        for (index, (path, _, edited)) in plan.sources.changed().enumerate() {
            let staged = self.workspace.path().join(format!("{index}.edited"));
            fs::write(&staged, edited)?;
            replacements.push([path.to_owned(), staged]);
        }
        let view = self.isolation.view_with(&self.program, &replacements);
        let mut command = self.workspace.command(&view.program);
        self.options.pass_to(&mut command, &[]);
        // Every run has the same name, since a program may print it.
        command
            .env(LANE, "fix")
            .env(PROOF, "1")
            .env(SEED, "0")
            .env(VALUES, self.values_file())
            .env("PYTHONUNBUFFERED", "1");
        command.envs(plan.last_step.map(|step| (HOLD_AT, step.to_string())));
        command.envs(variable("PYTHONHASHSEED").is_none().then_some(("PYTHONHASHSEED", "0")));
        Ok((command, view.path_prefix))
    }

    /// `show` is given the board as it fills.
    pub fn run(&mut self, plan: Plan, show: &mut dyn FnMut(&Board)) -> Result<Attempt, Error> {
        self.runs += 1;
        let began = SystemTime::now();
        let mut prepare = || -> io::Result<_> {
            let (stdout, stderr, (mut command, prefix)) =
                (tempfile::tempfile()?, tempfile::tempfile()?, self.command(plan)?);
            command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
            Ok((command, prefix, stdout, stderr))
        };
        let (command, prefix, stdout, stderr) =
            prepare().map_err(Error::cannot("write a temporary file (TMPDIR chooses where)"))?;

        let mut intake = Intake::open(self.program.title.clone(), Vec::new(), &Options::default())?;
        intake.path_prefixes.extend(prefix.clone());
        let training = Arc::<Mutex<Training>>::default();
        let (observed, last_step) = (Arc::clone(&training), plan.last_step.unwrap_or(u64::MAX));
        intake.tap = Some(Box::new(move |run, event| {
            // A program that is interrupted may get a little further.
            if !matches!(event, Event::Sample(sample) if sample.step > last_step) {
                observed.lock().observe(run, event);
            }
        }));
        let (viewer, mut connections) = (intake.viewer.clone(), Connections::new(intake));
        let job = Job::new(command, &mut connections, &self.workspace.socket(self.runs), true)?.ending_with_viewer();
        let (supervisor, (orders, taken), started) =
            (Supervisor::new(connections, vec![job])?, flume::unbounded(), Instant::now());
        let supervising = thread::Builder::new().spawn(move || Ok(supervisor.run(Turns::Together, &taken)));
        let supervising = supervising.map_err(Error::cannot("start a thread"))?;
        let has_diverged = || plan.reference.is_some_and(|reference| training.lock().has_diverged_from(reference));
        let cut = self.follow(&viewer, &orders, &has_diverged, &stdout, show);
        let outcome = join(supervising)?;
        self.signal = self.signal.or(outcome.signal);
        self.first_duration.get_or_insert(started.elapsed());

        let read =
            |file, length| read(file, length, prefix.as_deref()).map_err(Error::cannot("read the program's output"));
        let (stdout, stderr) = (read(stdout, cut.as_ref().map_or(u64::MAX, |cut| cut.1))?, read(stderr, u64::MAX)?);
        let errors: Vec<_> = stderr.lines().map(|line| line.to_str_lossy().into_owned()).collect();
        let board = mem::take(&mut *viewer.board.lock());
        let extent = match cut {
            Some((extent, _)) => extent,
            None if outcome.code == 0 => Extent::Finished,
            None if board.runs.iter().any(|run| run.has_died_of_memory()) => Extent::OutOfMemory,
            None => Extent::Failed(error_line(&errors).unwrap_or(format!("it exited with code {}", outcome.code))),
        };
        let written = Written::under(&self.isolation.latest_working_folder(), began);
        self.isolation.empty_latest();
        let last_errors = errors[errors.len().saturating_sub(ERROR_LINES)..].to_vec();
        Ok(Attempt { board, extent, training: mem::take(&mut training.lock()), written, stdout, last_errors })
    }

    /// Waits for the run's end. If it had to be stopped, gives why, and how much it had printed by then.
    fn follow(
        &self,
        viewer: &Viewer,
        orders: &Sender<Order>,
        has_diverged: &dyn Fn() -> bool,
        stdout: &File,
        show: &mut dyn FnMut(&Board),
    ) -> Option<(Extent, u64)> {
        let (mut cut, mut steps, mut since) = (None, 0, Instant::now());
        let most_silence = self.first_duration.map(|first| LEAST_SILENCE.max(SILENCE_FACTOR * first));
        while !viewer.has_ended_within(TICK) {
            let board = viewer.board.lock();
            show(&board);
            if cut.is_some() {
                let _ = (since.elapsed() > PATIENCE).then(|| orders.send(Order::Signal(Signal::KILL)));
                continue;
            }
            if mem::replace(&mut steps, board.total_steps()) != steps {
                since = Instant::now();
            }
            let held = board.runs.iter().filter(|run| run.paused).count();
            let running = board.runs.iter().filter(|run| run.end.is_none()).count();
            drop(board);
            let extent = match () {
                () if has_diverged() => Extent::Diverged,
                () if held > 0 && (held >= running || since.elapsed() > PATIENCE) => Extent::Held,
                () if most_silence.is_some_and(|most| since.elapsed() > most) => Extent::Overdue,
                () => continue,
            };
            (cut, since) = (Some((extent, stdout.metadata().map_or(u64::MAX, |file| file.len()))), Instant::now());
            let _ = orders.send(Order::Interrupt);
        }
        cut
    }
}

/// The start of what a program wrote, with the user's real paths in it.
fn read(mut file: File, length: u64, prefix: Option<&Path>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(prefix.map(|prefix| bytes.replace(prefix.as_os_str().as_bytes(), "")).unwrap_or(bytes))
}

/// The line that says most: the compiler's first error, a panic's message, or else the last that is not indented.
fn error_line(lines: &[String]) -> Option<String> {
    let of_panic = || lines.iter().skip_while(|line| !line.contains("panicked at")).nth(1);
    let of_python = || lines.iter().rfind(|line| line.split(':').next().is_some_and(|name| name.ends_with("Error")));
    let last = || lines.iter().rfind(|line| line.starts_with(char::is_alphabetic));
    lines.iter().find(|line| line.starts_with("error")).or_else(of_panic).or_else(of_python).or_else(last).cloned()
}
