//! The training process's end of the socket to a parent viewer. Training outlives that viewer.

use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use flume::{Receiver, RecvTimeoutError, Sender};
use leaktop_protocol::codec::{Header, write_event, write_line};
use leaktop_protocol::command::Command;
use leaktop_protocol::event::{End, Ending, Event};
use leaktop_view::run::Run;
use parking_lot::Mutex;
use rustix::net::SendFlags;

use super::batches::Events;
use super::config::Parent;
use crate::error::Error;
use crate::stderr::say;
use crate::threads::{Never, spawn};

/// A viewer that has been stopped does not keep the program from ending.
const LAST_PATIENCE: Duration = Duration::from_secs(10);

/// The socket of the latest session to have finished, kept open until the exit code is known.
static FINISHED: Mutex<Option<Finished>> = Mutex::new(None);

struct Finished {
    socket: Arc<UnixStream>,
    ended: Ending,
    is_embedded: bool,
}

impl Drop for Finished {
    fn drop(&mut self) {
        // Forked workers hold copies of the socket, so closing it would not end the stream.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

/// Corrects the ending that the last session gave, if the exit code contradicts it. A viewer sees only its own child's code.
pub fn report_exit(code: u8) {
    let Some(finished) = FINISHED.try_lock().and_then(|mut finished| finished.take()) else { return };
    let end = match finished.ended {
        Ending::Finished if code != 0 => End::new(Ending::Failed, Some(format!("it exited with code {code}"))),
        // A block that failed did so, even if the program around it went on.
        Ending::Failed | Ending::OutOfMemory if code == 0 && !finished.is_embedded => End::default(),
        _ => return,
    };
    let mut line = Vec::new();
    if write_event(&mut line, 0, &Event::End(end)).is_ok() {
        let _ = rustix::net::send(&*finished.socket, &line, SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
    }
}

pub struct Uplink {
    socket: Option<Arc<UnixStream>>,
    is_embedded: bool,
    sent: Receiver<Never>,
    /// The peak and the job as they were sent, for the program's own report.
    highlights: Arc<Mutex<Run>>,
}

impl Uplink {
    pub fn start(parent: &Parent, events: Events, commands: Sender<Command>, is_embedded: bool) -> Result<Self, Error> {
        // The exit code will be this session's to explain, and no earlier one's.
        FINISHED.lock().take();
        let socket = UnixStream::connect(&parent.socket).map(Arc::new);
        let socket = socket.inspect_err(|error| say(format!("the viewer is gone ({error}); training goes on"))).ok();
        let (sending, sent) = flume::bounded(0);
        let (reader, mut writer) = (socket.clone(), socket.clone());
        spawn("commands", move || {
            let lines = reader.iter().flat_map(|socket| BufReader::new(&**socket).lines().map_while(Result::ok));
            lines.filter_map(|line| serde_json::from_str(&line).ok()).for_each(|command| drop(commands.send(command)));
        })?;
        let highlights = Arc::<Mutex<Run>>::default();
        let kept = Arc::clone(&highlights);
        spawn("events", move || {
            let _sending = sending;
            let mut bytes = Vec::new();
            let _ = write_line(&mut bytes, &Header::new(String::new(), Vec::new()));
            events.in_batches(|batch| {
                let noted = batch.iter().filter(|event| matches!(event, Event::Peak(_) | Event::Job(_)));
                noted.for_each(|event| kept.lock().apply(event.clone()));
                let Some(socket) = &writer else { return };
                let encoded = batch.iter().try_for_each(|event| write_event(&mut bytes, 0, event));
                if encoded.and_then(|()| (&**socket).write_all(&bytes)).is_err() {
                    writer = None;
                }
                bytes.clear();
            });
        })?;
        Ok(Self { socket, is_embedded, sent, highlights })
    }

    /// Call it once the watch has finished. Gives a run that has the peak and the job.
    pub fn finish(self, ended: Ending) -> Run {
        let is_sent = matches!(self.sent.recv_timeout(LAST_PATIENCE), Err(RecvTimeoutError::Disconnected));
        let finished = self.socket.map(|socket| Finished { socket, ended, is_embedded: self.is_embedded });
        // This ends the thread that reads commands.
        let _ = finished.as_ref().map(|finished| finished.socket.shutdown(Shutdown::Read));
        *FINISHED.lock() = finished.filter(|_| is_sent);
        std::mem::take(&mut self.highlights.lock())
    }
}
