//! The viewer's side of `leaktop attach`: its connections to jobs, whose runs all go onto one board.

use std::collections::BTreeMap;
use std::io::{BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use flume::{Receiver, Sender};
use leaktop_protocol::codec::{Entry, Fault, MAX_RUNS, Reader, write_line};
use leaktop_protocol::command::Command;
use leaktop_protocol::event::{End, Ending, Event};

use super::folder::Folder;
use crate::error::Error;
use crate::threads::spawn;
use crate::viewer::Intake;

const QUEUE_LENGTH: usize = 8192;
/// A job that has been stopped neither greets nor takes commands.
const GREETING_PATIENCE: Duration = Duration::from_secs(10);
const WRITE_PATIENCE: Duration = Duration::from_millis(200);

/// The index of a socket, and what has been read from it. `None` is its end.
type News = (usize, Option<Entry>);

pub struct Links {
    /// As the first job calls itself.
    pub title: String,
    sockets: Vec<Arc<UnixStream>>,
    news: Receiver<News>,
    /// The run on our board for each socket's own.
    runs: BTreeMap<(usize, usize), usize>,
    /// What each run is told as it appears.
    plan: Option<Command>,
}

impl Links {
    pub fn connect(folder: &Folder, pids: &[i32], plan: Option<Command>) -> Result<Self, Error> {
        let (sender, news) = flume::bounded(QUEUE_LENGTH);
        let mut links = Self { title: String::new(), sockets: Vec::new(), news, runs: BTreeMap::new(), plan };
        pids.iter().try_for_each(|&pid| links.add(folder, pid, sender.clone()))?;
        Ok(links)
    }

    fn add(&mut self, folder: &Folder, pid: i32, news: Sender<News>) -> Result<(), Error> {
        let failure = || Error::cannot("connect to the job, which may just have ended");
        let socket = Arc::new(folder.connect(pid).map_err(failure())?);
        socket.set_write_timeout(Some(WRITE_PATIENCE)).map_err(failure())?;
        socket.set_read_timeout(Some(GREETING_PATIENCE)).map_err(failure())?;
        let mut reader = Reader::new(BufReader::with_capacity(1 << 16, socket.try_clone().map_err(failure())?));
        let title = match reader.next_entry() {
            Ok(Some(Entry::Header(header))) => header.title,
            Ok(_) => return Err(Error::System(format!("process {pid} has just ended"))),
            Err(Fault::Io(_)) => {
                return Err(Error::System(format!(
                    "process {pid} does not answer; if it is stopped: kill -CONT {pid}"
                )));
            }
            Err(fault) => return Err(Error::System(format!("the stream of process {pid} {fault}"))),
        };
        socket.set_read_timeout(None).map_err(failure())?;
        let index = self.sockets.len();
        spawn("socket", move || {
            while let Ok(Some(entry)) = reader.next_entry() {
                let _ = news.send((index, Some(entry)));
            }
            let _ = news.send((index, None));
        })?;
        if self.sockets.is_empty() {
            self.title = title;
        }
        self.sockets.push(socket);
        Ok(())
    }

    /// Takes in what has arrived. Gives whether any job is still there.
    pub fn receive(&mut self, intake: &mut Intake) -> bool {
        let is_last = self.news.is_disconnected();
        for (socket, entry) in self.news.drain().collect::<Vec<_>>() {
            match entry {
                Some(Entry::Event(run, event)) => self.take(intake, (socket, run), event),
                Some(_) => {}
                None => self.note_end(intake, socket),
            }
        }
        !is_last
    }

    fn take(&mut self, intake: &mut Intake, source: (usize, usize), event: Event) {
        if !self.runs.contains_key(&source) && self.runs.len() < MAX_RUNS {
            let run = intake.admit(&event);
            self.runs.insert(source, run);
            self.plan.iter().for_each(|plan| self.send(run, plan));
        }
        self.runs.get(&source).into_iter().for_each(|&run| intake.take(run, event.clone()));
    }

    fn note_end(&self, intake: &mut Intake, socket: usize) {
        for (_, &run) in self.runs.range((socket, 0)..(socket + 1, 0)) {
            if intake.viewer.board.lock().runs[run].end.is_none() {
                let reason = "it vanished without a word: it, or the leaktop that ran it, was killed or crashed";
                intake.take(run, Event::End(End::new(Ending::Killed, Some(reason.to_owned()))));
            }
        }
    }

    /// Sends a command to a run of our board.
    pub fn send(&self, run: usize, command: &Command) {
        for (&(socket, theirs), _) in self.runs.iter().filter(|(_, ours)| **ours == run) {
            let mut line = Vec::new();
            let _ = write_line(&mut line, &(theirs, command)).and_then(|()| (&*self.sockets[socket]).write_all(&line));
        }
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        self.sockets.iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    }
}
