//! What the viewer knows about the end of a process that the process itself cannot.

use std::time::{Duration, Instant};

use leaktop_protocol::event::{End, Ending};

/// A launcher ends the other ranks within this time of one's death. torchrun waits 30 s before it uses SIGKILL.
const LAUNCHERS_PATIENCE: Duration = Duration::from_secs(60);

/// The reason of a process whose exit status nobody has told us.
pub const VANISHED: &str = "it vanished without a word: killed by a signal, or crashed";

/// Whether training has been asked to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StopRequest {
    None,
    /// By Ctrl-C at a prompt, which a debugger survives.
    UntilNextStep,
    Standing,
}

impl StopRequest {
    /// Programs answer a request to stop with any exit code or exception: Lightning exits with 1, or with 0.
    pub(super) fn explain(self, end: End) -> End {
        match end.ended {
            Ending::Finished | Ending::Failed if self != Self::None => End { ended: Ending::Stopped, ..end },
            _ => end,
        }
    }
}

/// The end of a process that closed its socket without giving one.
pub fn of_vanished(stop_request: StopRequest, peer_died: Option<Instant>) -> End {
    let end = |ended, reason: &str| End::new(ended, Some(reason.to_owned()));
    if stop_request != StopRequest::None {
        End::new(Ending::Stopped, None)
    } else if peer_died.is_some_and(|died| died.elapsed() < LAUNCHERS_PATIENCE) {
        end(Ending::Stopped, "it was ended after another process of the job had died")
    } else {
        end(Ending::Killed, VANISHED)
    }
}
