//! The lines that have started child processes, on their way from an interpreter to the job's thread.

use std::collections::VecDeque;
use std::sync::Arc;

use leaktop_protocol::site::Line;
use parking_lot::Mutex;

use crate::system::process;

/// Nothing takes them before the first step, so the oldest make room.
const MOST_WAITING: usize = 512;

pub type Origin = (u32, Arc<[Line]>);

static WAITING: Mutex<VecDeque<Origin>> = Mutex::new(VecDeque::new());

/// Tells the probe that these lines of the user's, innermost first, have started the process `pid`.
pub fn report_child(pid: u32, lines: Vec<Line>) {
    if process::is_forked() {
        return;
    }
    let mut waiting = WAITING.lock();
    let known = waiting.back().map(|(_, known)| Arc::clone(known)).filter(|known| **known == *lines);
    if waiting.len() == MOST_WAITING {
        waiting.pop_front();
    }
    waiting.push_back((pid, known.unwrap_or_else(|| lines.into())));
}

pub fn take() -> Vec<Origin> {
    WAITING.lock().drain(..).collect()
}
