//! Follows the job's processes on a clock, off the training thread.

use std::sync::Arc;

use flume::Sender;
use leaktop_diagnosis::Conclusions;
use leaktop_protocol::event::Event;

use crate::observer::Observer;

pub struct JobWatch;

impl JobWatch {
    pub fn start(_: &Arc<Observer>, _: Sender<Event>) -> Self {
        Self
    }

    /// What it has found so far.
    pub fn conclusions(&self) -> Conclusions {
        Conclusions::default()
    }

    /// Ends the following, and lets go of the channel. The conclusions stay.
    pub fn stop(&mut self) {}

    /// The heap that it takes, so that it is not taken for the program's.
    pub fn heap_bytes(&self) -> usize {
        0
    }
}
