//! `leaktop attach`: a job that is already running, for a while.

use std::ffi::OsString;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use flume::Receiver;
use leaktop_protocol::command::Command;
use leaktop_protocol::site::list_places;
use leaktop_tui::Mode;
use leaktop_view::board::Board;
use procfs::process::Process;

use super::args::AttachArgs;
use super::codes::exit_code;
use super::install::Host;
use super::job_list;
use crate::error::Error;
use crate::options::Options;
use crate::settings::Settings;
use crate::stderr::say;
use crate::supervise::child::{closing_signals, python_module};
use crate::threads::{join, spawn};
use crate::transport::attach::{Folder, Jobs, Links, Targets};
use crate::viewer::Intake;

const TICK: Duration = Duration::from_millis(20);
/// How long a job gets to say what has become of our last command, and to be rid of us.
const PARTING_PATIENCE: Duration = Duration::from_secs(5);
/// The thread that ends the watching of a plain Python.
const VISIT_THREAD: &str = "leaktop-visit";

pub fn attach(AttachArgs { pid, duration, options }: AttachArgs, host: &Host) -> Result<i32, Error> {
    let options = options.or(&Settings::find()?.without_outputs())?;
    Intake::check(&options)?;
    let folder = Folder::of_user()?;
    let chosen = || job_list::choose(&Jobs::now(&folder), !options.showing.headless);
    let Some(pid) = pid.map_or_else(chosen, |pid| Ok(Some(pid)))? else { return Ok(0) };
    let Targets { mut watched, plain } = Jobs::now(&folder).of(pid)?;
    let refusals = inject(&plain, &folder, &options, host, &mut watched)?;
    if watched.is_empty() {
        return Err(Error::System(refusals.into_iter().next().unwrap_or_default()));
    }

    let Options { fix: fixes, insist, ignore, .. } = options.clone();
    let plan = (!fixes.is_empty() || !ignore.is_empty()).then_some(Command::Plan { fixes, insist, ignore });
    let links = Links::connect(&folder, &watched, plan)?;
    let intake = Intake::open(links.title.clone(), Vec::new(), &options)?;
    refusals.into_iter().for_each(|refusal| intake.warn(refusal));
    let viewer = intake.viewer.clone();
    closing_signals(&viewer.interrupt)?;
    let screen = viewer.open_screen(&options.showing);
    let (commands, taken) = flume::unbounded();
    let following = spawn("attach", move || Ok(follow(links, intake, &taken, duration)))?;
    if let Some(screen) = screen {
        viewer.show(screen, Mode::Visiting, None, move |run, command| drop(commands.send((run, command))));
        viewer.interrupt.store(true, Relaxed);
    }
    viewer.log(Mode::Visiting, || ());
    let written = join(following)?;
    let board = viewer.board.lock();
    part(&board, &watched, pid);
    Ok(exit_code(&board, &options.showing, 0, written))
}

/// Starts a session in each plain Python, and adds those to `watched`. Gives why the others have none.
fn inject(
    plain: &[i32],
    folder: &Folder,
    options: &Options,
    host: &Host,
    watched: &mut Vec<i32>,
) -> Result<Vec<String>, Error> {
    if plain.is_empty() {
        return Ok(Vec::new());
    }
    // These go over the socket, as to any other job.
    let options = Options { fix: Vec::new(), ignore: Vec::new(), ..options.clone() };
    let options = serde_json::to_string(&options).map_err(|error| Error::Setting(error.to_string()))?;
    let pids = plain.iter().map(|pid| pid.to_string().into());
    let args: Vec<OsString> = [folder.path().into(), options.into()].into_iter().chain(pids).collect();
    let (true, answers) = python_module(&host.python()?, "_attach._inject", &args)? else {
        return Err(Error::System("the job was not attached to".to_owned()));
    };
    let mut refusals = Vec::new();
    for (&pid, answer) in plain.iter().zip(answers.lines()) {
        if answer.is_empty() { watched.push(pid) } else { refusals.push(format!("process {pid} {answer}")) }
    }
    Ok(refusals)
}

/// Fills the board until the job ends, the time is up or the user leaves. Gives whether the reports were written.
fn follow(
    mut links: Links,
    mut intake: Intake,
    commands: &Receiver<(usize, Command)>,
    duration: Option<Duration>,
) -> Result<(), Error> {
    let (started, viewer) = (Instant::now(), intake.viewer.clone());
    let (mut leaving_since, mut asked) = (None, Vec::new());
    while links.receive(&mut intake) {
        // The history comes first, however short the stay.
        let least = if viewer.board.lock().runs.is_empty() { PARTING_PATIENCE } else { Duration::ZERO };
        if duration.is_some_and(|duration| started.elapsed() >= duration.max(least)) {
            viewer.interrupt.store(true, Relaxed);
        }
        let is_leaving = viewer.interrupt.load(Relaxed);
        for (run, command) in commands.try_iter() {
            links.send(run, &command);
            if let Command::Fix { id, .. } = command {
                asked.push((run, id));
            }
        }
        asked.retain(|&(run, id)| viewer.board.lock().runs[run].diagnosis.answers < Some(id));
        if is_leaving
            && (asked.is_empty() || leaving_since.get_or_insert_with(Instant::now).elapsed() > PARTING_PATIENCE)
        {
            break;
        }
        intake.tick();
        thread::sleep(TICK);
    }
    drop(links);
    intake.close()
}

/// Says what stays behind, or waits until nothing does.
fn part(board: &Board, watched: &[i32], pid: i32) {
    let running = board.runs.iter().filter(|run| run.end.is_none());
    if let Some(trial) = running.flat_map(|run| &run.diagnosis.fixes).find(|trial| trial.is_on()) {
        let places = list_places(&trial.sites);
        return say(format!("{} at {places} stays on in the job. To switch it off: leaktop attach {pid}", trial.fix));
    }
    let is_visited = |&pid: &i32| {
        let mut threads = Process::new(pid).and_then(|process| process.tasks()).into_iter().flatten().flatten();
        threads.any(|thread| thread.stat().is_ok_and(|stat| stat.comm == VISIT_THREAD))
    };
    let deadline = Instant::now() + PARTING_PATIENCE;
    while watched.iter().any(is_visited) && Instant::now() < deadline {
        thread::sleep(TICK);
    }
}
