//! The viewer's end of the socket to one process.

use std::io::BufReader;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use flume::Sender;
use leaktop_protocol::codec::{Entry, Reader, write_line};
use leaktop_protocol::command::Command;
use leaktop_protocol::event::{Event, Start};

use crate::error::Error;
use crate::threads::spawn;

/// A process that has been stopped takes no commands.
const WRITE_PATIENCE: Duration = Duration::from_millis(200);

/// What a connection's thread has read.
pub enum News {
    Event(Event),
    Trouble(String),
    Closed,
}

pub struct Connection {
    socket: Arc<UnixStream>,
    /// The index of the listener that the process connected to.
    pub source: usize,
    pub start: Option<Start>,
    /// Its place on the board. A launcher or a data loader imports torch but never steps, and gets none.
    pub run: Option<usize>,
    /// Its events until then.
    pub early: Vec<Event>,
    /// When another process of its source last died.
    pub peer_died: Option<Instant>,
}

impl Connection {
    pub fn open(socket: UnixStream, source: usize, id: usize, news: Sender<(usize, News)>) -> Result<Self, Error> {
        socket.set_write_timeout(Some(WRITE_PATIENCE)).map_err(Error::cannot("set up a socket"))?;
        let socket = Arc::new(socket);
        let read = Arc::clone(&socket);
        spawn("socket", move || {
            let tell = |item| drop(news.send((id, item)));
            let mut reader = Reader::new(BufReader::with_capacity(1 << 16, &*read));
            let mut has_complained = false;
            while let Some(entry) = reader.next_entry().transpose() {
                match entry {
                    Ok(Entry::Event(_, event)) => tell(News::Event(event)),
                    Ok(Entry::Damaged(_)) if !std::mem::replace(&mut has_complained, true) => {
                        tell(News::Trouble(
                            "some of the program's events cannot be read; do the program and the leaktop command use \
                             the same release of leaktop?"
                                .into(),
                        ));
                    }
                    Ok(_) => {}
                    // That is how a process that died with a command unread closes its socket.
                    Err(leaktop_protocol::codec::Fault::Io(_)) => break,
                    Err(fault) => {
                        tell(News::Trouble(format!("the program's stream of events {fault}")));
                        break;
                    }
                }
            }
            tell(News::Closed);
        })?;
        Ok(Self { socket, source, start: None, run: None, early: Vec::new(), peer_died: None })
    }

    pub fn rank(&self) -> Option<u32> {
        self.start.as_ref()?.rank
    }

    pub fn send(&self, command: &Command) {
        let mut line = Vec::new();
        let _ = write_line(&mut line, command).and_then(|()| std::io::Write::write_all(&mut &*self.socket, &line));
    }

    /// Has the thread read what has been sent and then close, even if a forked worker still holds the other end.
    pub fn drain(&self) {
        let _ = self.socket.shutdown(Shutdown::Read);
    }
}
