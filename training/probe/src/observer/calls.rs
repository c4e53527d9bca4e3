//! The moments within a step at which an operator hands over to the engine.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use leaktop_protocol::site::SiteId;

use super::loops::Round;
use super::mute::muted;
use crate::shim::Device;

/// A step that has taken this long tells the viewer how it stands, and again after each such time.
const PULSE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug)]
pub enum Call {
    /// The nursery is full, or the shells of its dead objects could be in malloc's way.
    Sweep,
    /// This is the first operator to be traced in a step that began untraced.
    Resume,
    /// More memory is in use than at the last census.
    Record,
    /// An operator has been refused memory, and nothing has been unwound yet.
    Refused(Device, SiteId, Option<Round>),
    /// A loop has come round with markedly more memory in use.
    Piling(Round),
    /// The step has gone on for a while.
    Pulse,
}

pub struct Calls {
    /// Does nothing if the engine is busy.
    pub engine: OnceLock<Box<dyn Fn(Call) + Send + Sync>>,
    started: Instant,
    next_pulse_ms: AtomicU64,
}

impl Default for Calls {
    fn default() -> Self {
        Self { engine: OnceLock::new(), started: Instant::now(), next_pulse_ms: (PULSE.as_millis() as u64).into() }
    }
}

impl Calls {
    pub fn make(&self, call: Call) {
        if let Some(engine) = self.engine.get() {
            muted(|| engine(call));
        }
    }

    pub fn pulse_if_due(&self) {
        if self.started.elapsed().as_millis() as u64 >= self.next_pulse_ms.load(Relaxed) {
            self.make(Call::Pulse);
            self.put_off_pulse();
        }
    }

    pub fn put_off_pulse(&self) {
        self.next_pulse_ms.store((self.started.elapsed() + PULSE).as_millis() as u64, Relaxed);
    }
}
