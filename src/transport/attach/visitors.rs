//! A job's side of `leaktop attach`: it passes its events on to those who come, and takes their commands.
//!
//! It has no thread and never waits, so a job pays nothing while nobody is there, and little for a slow visitor.

use std::fs;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use leaktop_protocol::codec::{CLOSED, Header, MAX_LINE_BYTES, write_event, write_line};
use leaktop_protocol::command::Command;
use leaktop_protocol::event::Event;
use leaktop_view::board::Board;
use leaktop_view::run::Run;
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net::{SendFlags, send};

use super::folder::{Folder, is_own};

/// A visitor with more than this unread gets no more events, but is told what it has missed once it reads again.
const MOST_UNSENT: usize = 1 << 20;
/// The first visitor has this long to come.
const FIRST_PATIENCE: Duration = Duration::from_secs(60);
/// And each has this long to read the job's last events.
const LAST_PATIENCE: Duration = Duration::from_secs(2);

struct Visitor {
    socket: UnixStream,
    unsent: Vec<u8>,
    unread: Vec<u8>,
    /// While it is behind, the steps of each run that it has been given.
    missed_after: Option<Vec<u64>>,
    /// What undoes its pause and its tracing, when it has gone.
    undoing: [Option<Command>; 2],
}

pub struct Visitors {
    listener: UnixListener,
    path: PathBuf,
    all: Vec<Visitor>,
    /// Until somebody has come.
    awaited_since: Option<Instant>,
    /// Whether all have left, and no fix is on.
    pub is_deserted: Arc<AtomicBool>,
}

impl Visitors {
    pub fn open(folder: &Folder) -> io::Result<Self> {
        let (listener, path) = folder.listen()?;
        Ok(Self { listener, path, all: Vec::new(), awaited_since: Some(Instant::now()), is_deserted: Arc::default() })
    }

    /// Passes on an event, which is about to reach the board.
    pub fn tell(&mut self, run: usize, event: &Event) {
        for visitor in self.all.iter_mut().filter(|visitor| visitor.missed_after.is_none()) {
            let _ = write_event(&mut visitor.unsent, run, event);
        }
    }

    /// Call it often. Gives the commands that have come, each with the index of its run.
    pub fn serve(&mut self, board: &Mutex<Board>) -> Vec<(usize, Command)> {
        while let Ok((socket, _)) = self.listener.accept() {
            if is_own(&socket) && socket.set_nonblocking(true).is_ok() {
                let mut unsent = Vec::new();
                let _ = write_line(&mut unsent, &Header::new(board.lock().title.clone(), Vec::new()));
                let missed_after = Some(Vec::new());
                self.all.push(Visitor { socket, unsent, unread: Vec::new(), missed_after, undoing: [None, None] });
                self.awaited_since = None;
            }
        }
        let mut commands = Vec::new();
        self.all.retain_mut(|visitor| {
            let is_there = visitor.read(&mut commands) && visitor.write(board);
            if !is_there {
                // A forked worker may have a copy of the socket.
                let _ = visitor.socket.shutdown(Shutdown::Both);
                for undo in visitor.undoing.iter().flatten() {
                    commands.extend((0..board.lock().runs.len()).map(|run| (run, undo.clone())));
                }
            }
            is_there
        });
        let has_fix = |run: &Run| run.diagnosis.fixes.iter().any(|trial| trial.is_on());
        let is_empty = self.all.is_empty() && self.awaited_since.is_none_or(|since| since.elapsed() > FIRST_PATIENCE);
        self.is_deserted.store(is_empty && !board.lock().runs.iter().any(has_fix), Relaxed);
        commands
    }

    /// Tells them that the job is over.
    pub fn close(&mut self, board: &Mutex<Board>) {
        for mut visitor in self.all.drain(..) {
            visitor.catch_up(&board.lock());
            let _ = visitor.unsent.write_all(CLOSED.as_bytes());
            let deadline = Instant::now() + LAST_PATIENCE;
            while visitor.flush() && !visitor.unsent.is_empty() && Instant::now() < deadline {
                std::thread::sleep(LAST_PATIENCE / 200);
            }
            let _ = visitor.socket.shutdown(Shutdown::Both);
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.all.iter().map(|visitor| visitor.unsent.capacity() + visitor.unread.capacity()).sum()
    }
}

impl Drop for Visitors {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Each gives whether the visitor is still there.
impl Visitor {
    fn read(&mut self, commands: &mut Vec<(usize, Command)>) -> bool {
        let end = io::Read::read_to_end(&mut self.socket, &mut self.unread);
        let whole = self.unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        for line in self.unread.drain(..whole).as_slice().split(|&byte| byte == b'\n') {
            match serde_json::from_slice(line) {
                // Ending training is for whoever has started it.
                Err(_) | Ok((_, Command::Stop | Command::Interrupt)) => {}
                Ok((run, command)) => {
                    match command {
                        Command::Pause | Command::StepOnce => self.undoing[0] = Some(Command::Resume),
                        Command::Resume => self.undoing[0] = None,
                        Command::Trace { on } => self.undoing[1] = on.then_some(Command::Trace { on: false }),
                        _ => {}
                    }
                    commands.push((run, command));
                }
            }
        }
        end.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) && self.unread.len() <= MAX_LINE_BYTES
    }

    fn write(&mut self, board: &Mutex<Board>) -> bool {
        if !self.flush() {
            return false;
        }
        if self.unsent.len() > MOST_UNSENT {
            self.missed_after.get_or_insert_with(|| board.lock().runs.iter().map(Run::steps).collect());
        } else if self.unsent.is_empty() && self.missed_after.is_some() {
            self.catch_up(&board.lock());
        }
        self.flush()
    }

    fn flush(&mut self) -> bool {
        while !self.unsent.is_empty() {
            match send(&self.socket, &self.unsent, SendFlags::NOSIGNAL) {
                Ok(count) => drop(self.unsent.drain(..count)),
                Err(error) => return error == Errno::AGAIN,
            }
        }
        self.unsent.shrink_to(MOST_UNSENT / 16);
        true
    }

    fn catch_up(&mut self, board: &Board) {
        let Some(seen) = self.missed_after.take() else { return };
        for (index, run) in board.runs.iter().enumerate() {
            let events = run.retell(seen.get(index).copied().unwrap_or(0));
            let _ = events.iter().try_for_each(|event| write_event(&mut self.unsent, index, event));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use leaktop_protocol::codec::{Entry, Reader};
    use leaktop_protocol::event::{Sample, Start};

    use super::*;

    #[test]
    fn a_visitor_that_stops_reading_costs_little_and_is_brought_up_to_date() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = Folder::at(scratch.path().join("sockets")).unwrap();
        let (mut visitors, board) = (Visitors::open(&folder).unwrap(), Mutex::new(Board::live(String::new())));
        board.lock().add_run(String::new());
        board.lock().runs[0].apply(Event::Start(Start::default()));
        let socket = folder.connect(std::process::id().cast_signed()).unwrap();
        for step in 1..=20_000 {
            let event = Event::Sample(Sample { step, ms: step as f64, ..Sample::default() });
            visitors.tell(0, &event);
            board.lock().runs[0].apply(event);
            visitors.serve(&board);
            assert!(visitors.heap_bytes() <= 3 * MOST_UNSENT);
        }
        let reading = std::thread::spawn(move || {
            let (mut reader, mut steps) = (Reader::new(BufReader::new(socket)), Vec::new());
            while let Some(entry) = reader.next_entry().unwrap() {
                steps.extend(if let Entry::Event(_, Event::Sample(sample)) = entry { Some(sample.step) } else { None });
            }
            steps
        });
        while visitors.all[0].missed_after.is_some() || !visitors.all[0].unsent.is_empty() {
            visitors.serve(&board);
        }
        visitors.close(&board);
        let steps = reading.join().unwrap();
        assert!(steps.is_sorted_by(|a, b| a < b) && steps.len() < 15_000 && steps.last() == Some(&20_000));
    }
}
