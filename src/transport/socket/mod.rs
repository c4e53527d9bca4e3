//! The viewer's side of the sockets: takes the events of processes to their runs, and commands back.
//!
//! It owns no process. Whoever does says when one has exited, and how.

mod admission;
mod cgroup;
mod connection;
mod endings;
mod kernel_kill;
#[cfg(test)]
mod tests;
mod unreached;

use std::collections::BTreeMap;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::Instant;

use flume::{Receiver, Sender};
use leaktop_protocol::command::Command;
use leaktop_protocol::event::{End, Ending, Event, Start};

use self::cgroup::KillCount;
use self::connection::{Connection, News};
pub use self::endings::StopRequest;
use self::unreached::Unreached;
use crate::error::Error;
use crate::viewer::Intake;

/// Beyond this the sockets fill, and the processes drop samples and count them.
const QUEUE_LENGTH: usize = 8192;

type Channel<T> = (Sender<T>, Receiver<T>);

/// One socket, to which all the processes of a program or a lane connect.
struct Source {
    listener: UnixListener,
    /// The process whose exit status will be passed to [`Connections::conclude`].
    main_pid: Option<u32>,
    /// The kernel's kills for memory, from the start of that process.
    kills: Option<KillCount>,
    /// The runs of its processes, each with the process's id.
    runs: Vec<(usize, u32)>,
    /// The events of a process that ended without a step, to show if no other has any.
    stepless: Vec<Event>,
    /// Until a process connects.
    unreached: Option<Unreached>,
}

pub struct Connections {
    intake: Intake,
    sources: Vec<Source>,
    /// Whether each source is the lane, and so the run, of its index.
    are_lanes: bool,
    open: BTreeMap<usize, Connection>,
    last_id: usize,
    news: Channel<(usize, News)>,
    stop_request: StopRequest,
}

impl Connections {
    pub fn new(intake: Intake) -> Self {
        let are_lanes = intake.viewer.board.lock().comparison.is_some();
        let (sources, open, news) = (Vec::new(), BTreeMap::new(), flume::bounded(QUEUE_LENGTH));
        Self { intake, sources, are_lanes, open, last_id: 0, news, stop_request: StopRequest::None }
    }

    pub fn are_lanes(&self) -> bool {
        self.are_lanes
    }

    /// Opens a socket, and gives its index as a source.
    pub fn listen(&mut self, path: &Path) -> Result<usize, Error> {
        let listener = UnixListener::bind(path).and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
        let listener = listener.map_err(Error::cannot("open a socket for the program (TMPDIR chooses where)"))?;
        let (runs, stepless) = (Vec::new(), Vec::new());
        self.sources.push(Source { listener, main_pid: None, kills: None, runs, stepless, unreached: None });
        Ok(self.sources.len() - 1)
    }

    pub fn set_main_pid(&mut self, source: usize, pid: u32) {
        self.sources[source].main_pid = Some(pid);
        self.sources[source].kills = KillCount::now();
        self.sources[source].unreached = Some(Unreached::new());
    }

    /// Takes the processes that have connected since the last call.
    pub fn accept(&mut self, source: usize) {
        while let Ok((socket, _)) = self.sources[source].listener.accept() {
            self.last_id += 1;
            self.sources[source].unreached = None;
            match Connection::open(socket, source, self.last_id, self.news.0.clone()) {
                Ok(connection) => drop(self.open.insert(self.last_id, connection)),
                Err(error) => self.intake.warn(format!("a process goes unwatched: {error}")),
            }
        }
        if let Source { unreached: Some(unreached), main_pid: Some(pid), .. } = &mut self.sources[source]
            && let Some(reason) = unreached.look(*pid)
        {
            self.intake.warn(reason);
        }
    }

    /// Closes a source's connections once what they have sent is read.
    pub fn drain(&self, source: usize) {
        self.open.values().filter(|connection| connection.source == source).for_each(Connection::drain);
    }

    pub fn is_drained(&self, source: usize) -> bool {
        self.open.values().all(|connection| connection.source != source)
    }

    pub fn send(&self, run: usize, command: &Command) {
        let addressed = self.open.values().filter(|connection| connection.run == Some(run));
        addressed.for_each(|connection| connection.send(command));
    }

    pub fn send_to_all(&self, command: &Command) {
        self.open.values().for_each(|connection| connection.send(command));
    }

    /// Runs that end from now on were stopped, whatever they say.
    pub fn note_stop_request(&mut self, request: StopRequest) {
        self.stop_request = self.stop_request.max(request);
    }

    /// Takes in what has arrived. Call it often.
    pub fn receive(&mut self) {
        for (id, news) in self.news.1.drain().collect::<Vec<_>>() {
            match news {
                News::Event(event) => self.take(id, event),
                News::Trouble(text) => self.intake.warn(text),
                News::Closed => self.remove(id),
            }
        }
        self.intake.serve_visitors().iter().for_each(|(run, command)| self.send(*run, command));
        self.intake.tick();
    }

    /// Completes the recording and writes the reports.
    pub fn close(self) -> Result<(), Error> {
        self.intake.close()
    }

    fn take(&mut self, id: usize, event: Event) {
        let Some(connection) = self.open.get_mut(&id) else { return };
        if matches!(event, Event::Sample(_)) && self.stop_request == StopRequest::UntilNextStep {
            self.stop_request = StopRequest::None;
        }
        if let (source, Some(run)) = (connection.source, connection.run) {
            return self.deliver(source, run, event);
        }
        let is_first = !self.are_lanes && self.sources[connection.source].runs.is_empty();
        let trains = admission::trains(&event) || (is_first && admission::is_worth_watching(&event));
        let has_died = matches!(&event, Event::End(end) if end.ended.is_death());
        if let Event::Start(start) = &event {
            connection.start = Some(start.clone());
        }
        admission::keep(&mut connection.early, event);
        if has_died {
            let source = connection.source;
            self.note_death(source);
        }
        if trains {
            self.admit_with_peers(id);
        }
    }

    fn deliver(&mut self, source: usize, run: usize, event: Event) {
        let Event::End(end) = event else { return self.intake.take(run, event) };
        let mut end = self.stop_request.explain(end);
        let kills = self.sources[source].kills.as_ref().filter(|_| kernel_kill::may_be(&end));
        if let Some(kills) = kills.and_then(KillCount::risen) {
            end = kernel_kill::explain(end, &self.intake.viewer.board.lock().runs[run], kills);
        }
        if end.ended.is_death() {
            self.note_death(source);
        }
        self.intake.take(run, Event::End(end));
    }

    fn note_death(&mut self, source: usize) {
        let peers = self.open.values_mut().filter(|connection| connection.source == source);
        peers.for_each(|peer| peer.peer_died = Some(Instant::now()));
    }

    fn ending_of(&self, run: usize) -> Option<Ending> {
        self.intake.viewer.board.lock().runs[run].end.as_ref().map(|end| end.ended)
    }

    /// A connection has closed.
    fn remove(&mut self, id: usize) {
        let Some(connection) = self.open.remove(&id) else { return };
        let source = &mut self.sources[connection.source];
        let is_main = connection.start.is_some_and(|start| source.main_pid == Some(start.pid));
        match connection.run {
            None if is_main || source.stepless.is_empty() => source.stepless = connection.early,
            // Of the main process, the exit status will tell more.
            Some(run) if !is_main && self.ending_of(run).is_none() => {
                let end = endings::of_vanished(self.stop_request, connection.peer_died);
                self.deliver(connection.source, run, Event::End(end));
            }
            _ => {}
        }
    }

    /// Gives each run of a drained source an end. `end` is how its main process exited.
    pub fn conclude(&mut self, source: usize, end: &End) {
        if self.sources[source].runs.is_empty() {
            let mut events = std::mem::take(&mut self.sources[source].stepless);
            let has_attached = !events.is_empty();
            if !has_attached {
                let program = self.intake.viewer.board.lock().title.clone();
                events.push(Event::Start(Start { program, ..Start::default() }));
            }
            let has_finished = self.stop_request.explain(end.clone()).ended == Ending::Finished;
            let reason = self.sources[source].unreached.as_ref().and_then(Unreached::reason);
            let text = reason.or(has_finished.then(|| no_steps(has_attached).to_owned()));
            events.extend(text.map(|text| Event::Warning { text }));
            self.admit(source, events);
        } else if let [(run, _)] = self.sources[source].runs[..]
            && end.ended == Ending::Finished
            && self.intake.viewer.board.lock().runs[run].last.is_none()
        {
            self.intake.take(run, Event::Warning { text: no_steps(true).to_owned() });
        }
        let (runs, main_pid) = (self.sources[source].runs.clone(), self.sources[source].main_pid);
        for &(run, pid) in &runs {
            // A process that leaves by `_exit` cannot take back that it has finished.
            let is_main = main_pid == Some(pid) && runs.last() == Some(&(run, pid));
            let is_corrected = |said| said == Ending::Finished && end.ended == Ending::Failed && is_main;
            if self.ending_of(run).is_none_or(is_corrected) {
                self.deliver(source, run, Event::End(end.clone()));
            }
        }
    }
}

fn no_steps(has_attached: bool) -> &'static str {
    match has_attached {
        true => {
            "no training step was seen. Call step() at the end of each training step: monitor.step(), or \
             leaktop.step() in Python"
        }
        false => {
            "nothing was watched. A Rust program must start a leaktop::Monitor; a Python program must import torch, \
             with the leaktop package installed"
        }
    }
}
