//! Starts the children, takes their events to the hub, and says how each one ended.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use flume::{Receiver, Sender};
use leaktop_protocol::codec::MAX_RUNS;
use leaktop_protocol::command::Command;
use leaktop_protocol::event::{End, Ending, Event, Start};
use rustix::process::Signal;
use signal_hook::low_level::emulate_default_handler;

use super::connection::{Connection, News};
use super::{Job, Signals};
use crate::Error;
use crate::viewer::Hub;

const TICK: Duration = Duration::from_millis(20);
/// Beyond this the sockets fill, and the children drop samples and count them.
const QUEUE_LENGTH: usize = 8192;
/// A lane or a demo that has been told to end gets this long before it is killed.
const LAST_PATIENCE: Duration = Duration::from_secs(3);

type Channel<T> = (Sender<T>, Receiver<T>);

/// What the screen asks for.
pub enum Order {
    /// A command for the run with this index.
    Command(usize, Command),
    /// The screen has closed, and training goes on.
    Leave,
    /// The screen has closed, and training is to end as it would on Ctrl-C.
    Interrupt,
    /// The screen has closed, and our own children are to end now.
    Dismiss,
}

/// What became of the children.
pub struct Outcome {
    /// The first child's exit code.
    pub code: i32,
    /// The signal that told the viewer to end.
    pub signal: Option<Signal>,
    /// Whether the reports were written.
    pub written: Result<(), Error>,
}

pub struct Supervisor {
    hub: Hub,
    jobs: Vec<Job>,
    /// Whether each job is the lane, and so the run, of its index.
    are_lanes: bool,
    signals: Signals,
    connections: BTreeMap<usize, Connection>,
    next_connection: usize,
    news: Channel<(usize, News)>,
    closing_signal: Option<Signal>,
    is_stopping: bool,
    kill_at: Option<Instant>,
}

impl Supervisor {
    pub fn new(hub: Hub, jobs: Vec<Job>, signals: Signals) -> Self {
        let are_lanes = hub.viewer.board.lock().comparison.is_some();
        Self {
            hub,
            jobs,
            are_lanes,
            signals,
            connections: BTreeMap::new(),
            next_connection: 0,
            news: flume::bounded(QUEUE_LENGTH),
            closing_signal: None,
            is_stopping: false,
            kill_at: None,
        }
    }

    /// Runs the jobs, `at_once` at a time, until all have ended.
    pub fn run(mut self, at_once: usize, orders: &Receiver<Order>) -> Outcome {
        while self.jobs.iter().any(|job| !job.is_concluded) {
            self.jobs.iter_mut().filter(|job| !job.is_over()).take(at_once).for_each(Job::start);
            thread::sleep(TICK);
            self.pass_signals();
            orders.try_iter().for_each(|order| self.obey(order));
            if self.kill_at.is_some_and(|deadline| Instant::now() > deadline) {
                self.signal_all(Signal::KILL);
            }
            (0..self.jobs.len()).for_each(|job| self.tend(job));
            for (id, news) in self.news.1.drain().collect::<Vec<_>>() {
                match news {
                    News::Event(event) => self.take(id, event),
                    News::Trouble(text) => self.hub.warn(text),
                    News::Closed => self.part(id),
                }
            }
            (0..self.jobs.len()).for_each(|job| self.conclude(job));
            self.hub.tick();
        }
        Outcome { code: self.jobs[0].code(), signal: self.closing_signal, written: self.hub.close() }
    }

    fn signal_all(&self, signal: Signal) {
        self.jobs.iter().for_each(|job| job.signal(signal));
    }

    fn tell_all(&self, command: &Command) {
        self.connections.values().for_each(|connection| connection.send(command));
    }

    fn pass_signals(&mut self) {
        for arrival in self.signals.pending() {
            let unreached = self.jobs.iter().filter(|job| job.has_own_group || !arrival.is_typed);
            unreached.for_each(|job| job.signal(arrival.signal));
            if arrival.signal == Signal::TSTP {
                let _ = emulate_default_handler(Signal::TSTP.as_raw());
                self.signal_all(Signal::CONT);
            } else if arrival.is_closing() {
                self.closing_signal = Some(arrival.signal);
                self.stop(self.are_lanes);
            }
        }
    }

    fn stop(&mut self, is_by_force: bool) {
        self.is_stopping = true;
        self.tell_all(&Command::Stop);
        self.jobs.iter_mut().for_each(Job::cancel);
        self.kill_at = self.kill_at.or(is_by_force.then(|| Instant::now() + LAST_PATIENCE));
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Command(run, command) => {
                let addressed = self.connections.values().filter(|connection| connection.run == Some(run));
                addressed.for_each(|connection| connection.send(&command));
            }
            Order::Leave => self.tell_all(&Command::Resume),
            Order::Interrupt => {
                self.signal_all(Signal::INT);
                self.stop(false);
            }
            Order::Dismiss => {
                self.signal_all(Signal::TERM);
                self.stop(true);
            }
        }
    }

    /// Takes a job's new connections, and notices its exit.
    fn tend(&mut self, index: usize) {
        let job = &mut self.jobs[index];
        if job.is_over() {
            return;
        }
        let has_exited = job.reap();
        while let Some(socket) = job.accept() {
            self.next_connection += 1;
            match Connection::open(socket, index, self.next_connection, self.news.0.clone()) {
                Ok(connection) => drop(self.connections.insert(self.next_connection, connection)),
                Err(error) => self.hub.warn(format!("a process goes unwatched: {error}")),
            }
        }
        if has_exited {
            if self.are_lanes {
                job.sweep();
            }
            self.connections.values().filter(|connection| connection.job == index).for_each(Connection::drain);
        }
    }

    fn take(&mut self, id: usize, event: Event) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        if let Some(run) = connection.run {
            return self.hub.take(run, event);
        }
        let trains = matches!(event, Event::Sample(_) | Event::End(End { ended: Ending::OutOfMemory, .. }));
        if let Event::Start(start) = &event {
            connection.start = Some(start.clone());
        }
        connection.early.push(event);
        if trains {
            self.admit_with_peers(id);
        }
    }

    fn admit_with_peers(&mut self, id: usize) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let (rank, is_first) = (connection.rank(), self.jobs[connection.job].runs.is_empty());
        // A lane shows one process: the first that trains, or rank 0.
        let is_unwanted = self.are_lanes && (!is_first || rank.is_some_and(|rank| rank > 0));
        if is_unwanted || self.hub.viewer.board.lock().runs.len() >= MAX_RUNS {
            return connection.early.clear();
        }
        // Ranks reach their first step in any order, and should be shown in theirs. A rank's workers inherit its
        // number, but connect after it.
        let mut by_rank = BTreeMap::from([(rank, id)]);
        if is_first && rank.is_some() && !self.are_lanes {
            for (&id, peer) in self.connections.iter().filter(|(_, peer)| peer.rank().is_some()) {
                by_rank.entry(peer.rank()).or_insert(id);
            }
        }
        for id in by_rank.into_values() {
            let Some(connection) = self.connections.get_mut(&id) else { continue };
            let (job, events) = (connection.job, std::mem::take(&mut connection.early));
            let run = self.admit(job, events);
            self.connections.entry(id).and_modify(|connection| connection.run = Some(run));
        }
    }

    /// `events` are a process's first, of which there is at least one.
    fn admit(&mut self, job: usize, events: Vec<Event>) -> usize {
        let run = if self.are_lanes { job } else { self.hub.admit(&events[0]) };
        let pid = if let Event::Start(start) = &events[0] { start.pid } else { 0 };
        self.jobs[job].runs.push((run, pid));
        events.into_iter().for_each(|event| self.hub.take(run, event));
        run
    }

    fn end_of(&self, run: usize) -> Option<Ending> {
        self.hub.viewer.board.lock().runs[run].end.as_ref().map(|end| end.ended)
    }

    /// A connection has closed.
    fn part(&mut self, id: usize) {
        let Some(connection) = self.connections.remove(&id) else { return };
        let job = &mut self.jobs[connection.job];
        let is_child = connection.start.is_some_and(|start| job.is_process(start.pid));
        match connection.run {
            None if is_child || job.stepless.is_empty() => job.stepless = connection.early,
            // Of our own child, the exit status will tell more.
            Some(run) if !is_child && self.end_of(run).is_none() => {
                let reason = "it vanished without a word: killed by a signal, or crashed".to_owned();
                let end = match self.is_stopping {
                    true => End { ended: Ending::Stopped, reason: None },
                    false => End { ended: Ending::Killed, reason: Some(reason) },
                };
                self.hub.take(run, Event::End(end));
            }
            _ => {}
        }
    }

    /// Once a job has exited and all its events are in, gives each of its runs an end.
    fn conclude(&mut self, index: usize) {
        let job = &mut self.jobs[index];
        if job.is_concluded || !job.is_over() || self.connections.values().any(|connection| connection.job == index) {
            return;
        }
        job.is_concluded = true;
        let mut end = job.end();
        if self.kill_at.is_some() && end.ended == Ending::Killed {
            end = End { ended: Ending::Stopped, reason: None };
        }
        if job.runs.is_empty() {
            let mut events = std::mem::take(&mut job.stepless);
            let has_attached = !events.is_empty();
            if !has_attached {
                let program = self.hub.viewer.board.lock().title.clone();
                events.push(Event::Start(Start { program, ..Start::default() }));
            }
            events.extend((end.ended == Ending::Finished).then(|| Event::Warning { text: no_steps(has_attached) }));
            self.admit(index, events);
        }
        let runs = self.jobs[index].runs.clone();
        for &(run, pid) in &runs {
            // A process that calls exit, or fails after its monitor has finished, takes itself to have finished.
            let is_own = self.jobs[index].is_process(pid) && runs.last() == Some(&(run, pid));
            let is_corrected = |said| said == Ending::Finished && end.ended == Ending::Failed && is_own;
            if self.end_of(run).is_none_or(is_corrected) {
                self.hub.take(run, Event::End(end.clone()));
            }
        }
    }
}

fn no_steps(has_attached: bool) -> String {
    match has_attached {
        true => {
            "no training step was seen. Call step() at the end of each: monitor.step(), or leaktop.step() in Python"
        }
        false => {
            "nothing was watched. A Rust program must start a leaktop::Monitor; a Python program must import torch, \
             with the leaktop package installed"
        }
    }
    .to_owned()
}
