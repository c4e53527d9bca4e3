//! Recordings as files: writing them, and replaying them onto a board.

mod replay;
mod writer;

pub(crate) use self::replay::open as open_text;
pub use self::replay::{Replay, ReplayError};
pub use self::writer::{Recorder, RecorderError};
