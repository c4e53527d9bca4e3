//! The life of a case, as a state machine. Every kind of growth goes through this one.
//!
//! ```text
//!  Suspected ──lasts, and is explained──▶ Unproven ◀──▶ Harmless
//!      │                                     │             │
//!      └────────────────────────────────────▶ Leak ◀───────┘        Leak ◀──a fix──▶ Stopped
//! ```
//!
//! A case is closed only by a measurement: its memory was given back, or it levelled off while its loop went on.

use leaktop_protocol::finding::Status;

use super::course::Ending;
use crate::holder::{Limit, Upkeep};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Stage {
    /// It grows, but has not for long enough, or has yet to be explained.
    #[default]
    Suspected,
    /// It grows, and there is a sign of a limit or a use.
    Unproven(Sign),
    /// It grows, and has been measured to do no harm.
    Harmless(Acquittal),
    Leak,
    /// A leak that a fix has stopped.
    Stopped,
}

/// A reason to think that growth will end, which is no proof.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sign {
    /// The holder seems to have this limit.
    Limit(Limit),
    Upkeep(Upkeep),
    /// One tensor is replaced by a larger one.
    Resized,
    /// The new tensors may only be taking the place of older ones.
    Replacing,
    /// Nothing is trained meanwhile, and the program reads what is kept.
    Gathered,
    /// A backward may yet use the graphs.
    AwaitsBackward,
    /// A library's own container may have a limit that cannot be seen.
    Library,
    /// The growth is of a size that caches reach too.
    Small,
    /// Inputs keep coming in new shapes, and libtorch keeps kernels for each.
    Kernels,
    /// The pace is falling.
    Slowing,
}

/// A measurement that shows growth to be harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acquittal {
    /// The live object has a limit, and fits when full.
    Bounded,
    /// Its holder is as long as before, and memory has not risen.
    Replaces,
    /// These are the results of one evaluation.
    Evaluation,
    /// It is garbage, and the collector is on.
    Garbage,
    TooSmall,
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

/// What a review has found out about a case.
#[derive(Clone, Copy, Debug)]
pub struct Review {
    /// The stage that the evidence points to, if the growth has a trend.
    pub assessed: Option<Stage>,
    /// Otherwise, how it has ended.
    pub ending: Option<Ending>,
    pub fixing: Fixing,
    /// Whether what it keeps is of no use to any program.
    pub is_waste: bool,
}

impl Stage {
    /// The next stage, or `None` if the case is closed.
    pub fn after(self, Review { assessed, ending, fixing, is_waste }: Review) -> Option<Self> {
        let is_confirmed = self.status() != Status::Suspected;
        let is_acquitted = match ending {
            None | Some(Ending::Interrupted) => false,
            Some(Ending::FreedAfterLoop | Ending::Outlasted) => !is_confirmed,
            Some(Ending::Freed | Ending::LevelledOff) => !(is_confirmed && is_waste),
        };
        match (fixing, assessed) {
            // That a fix stopped it is proof enough of a suspect.
            (Fixing::Works, _) => Some(Self::Stopped),
            (Fixing::Settled, None) => is_confirmed.then_some(Self::Stopped),
            (Fixing::Untouched, None) if is_acquitted => None,
            _ if is_confirmed => Some(Self::Leak),
            _ => Some(assessed.unwrap_or(self)),
        }
    }

    pub fn status(self) -> Status {
        match self {
            Self::Leak => Status::Growing,
            Self::Stopped => Status::Stopped,
            _ => Status::Suspected,
        }
    }

    pub fn is_harmless(self) -> bool {
        matches!(self, Self::Harmless(_))
    }
}
