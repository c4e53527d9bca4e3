//! The life of a case, as a state machine.
//!
//! ```text
//!  Suspected ──lasts──▶ Due ──there is time──▶ Searching ──a review later──▶ Growing ◀──▶ Stopped
//!      ▲                                           │
//!      └── Filling ◀──it has a limit, or is garbage┴──it has a purpose──▶ Waiting ──lapses──▶ Growing
//! ```
//!
//! From any stage, a fix that works leads to `Stopped`, and growth that ends by itself withdraws the case.

use leaktop_protocol::finding::Status;

use crate::detectors::Answer;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// It grows, but has not for long enough.
    #[default]
    Suspected,
    /// It has, and waits for the time that a search takes.
    Due,
    /// The next review looks for its holder.
    Searching,
    /// It is kept in a container that should be full by this step, or is garbage that is looked at again then.
    Filling { until: u64 },
    /// It is gathered for a purpose, and should be given back.
    Waiting,
    /// Confirmed.
    Growing,
    /// Confirmed, and a fix has stopped it.
    Stopped,
}

/// What fixes mean for a case at the moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fixing {
    /// None has been switched on it.
    Untouched,
    /// One was switched so recently that missing growth tells nothing.
    Settling,
    /// One was switched a while ago.
    Settled,
    /// One is on, and has been measured to stop it.
    Works,
}

/// What can happen to a case.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Input {
    Reviewed { step: u64, answer: Answer, fixing: Fixing },
    SearchPlanned,
    FoundBounded { until: u64 },
    FoundPurpose,
    Confirmed,
}

impl Stage {
    /// The next stage, or `None` if the case is withdrawn.
    pub fn after(self, input: Input) -> Option<Self> {
        Some(match (self, input) {
            (_, Input::Reviewed { step, answer, fixing }) => return self.after_review(step, answer, fixing),
            (Self::Due, Input::SearchPlanned) => Self::Searching,
            (Self::Searching, Input::FoundBounded { until }) => Self::Filling { until },
            (Self::Searching, Input::FoundPurpose) => Self::Waiting,
            (Self::Searching | Self::Waiting, Input::Confirmed) => Self::Growing,
            (stage, _) => stage,
        })
    }

    fn after_review(self, step: u64, answer: Answer, fixing: Fixing) -> Option<Self> {
        Some(match (self, answer, fixing) {
            // That a fix stopped it is proof enough of a suspect.
            (_, _, Fixing::Works) => Self::Stopped,
            (Self::Growing | Self::Stopped, Answer::No, Fixing::Settled) => Self::Stopped,
            (_, Answer::No, Fixing::Untouched | Fixing::Settled) => return None,
            (Self::Growing | Self::Stopped, ..) => Self::Growing,
            (Self::Waiting, ..) => self,
            (Self::Filling { until }, ..) if step < until => self,
            (Self::Searching, Answer::Yes(_), _) => self,
            (_, Answer::Yes(_), _) => Self::Due,
            _ => Self::Suspected,
        })
    }

    /// Whether the next snapshot is to settle it.
    pub fn awaits_snapshot(self) -> bool {
        self == Self::Searching
    }

    pub fn status(self) -> Status {
        match self {
            Self::Growing => Status::Growing,
            Self::Stopped => Status::Stopped,
            _ => Status::Suspected,
        }
    }
}
