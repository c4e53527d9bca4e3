//! What can go wrong in starting or finishing a monitor.

use std::{fmt, io};

use leaktop_probe::StartError;

/// Why a monitor could not start, or could not deliver its report. Its message names the cause and the cure.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A process has one monitor at a time. The one that runs is not disturbed.
    #[error("{}", StartError::AlreadyWatching)]
    AlreadyWatching,
    /// An option or a `LEAKTOP_` variable has a bad value, or names a file that cannot be written.
    #[error("{0}")]
    Setting(String),
    /// The system refused something, such as a thread or room for the report.
    #[error("{0}")]
    System(String),
}

impl Error {
    /// For `map_err`: the system failed while we tried to do this.
    pub(crate) fn cannot(what: &str) -> impl Fn(io::Error) -> Self {
        move |error| Self::System(format!("cannot {what}: {error}"))
    }
}

/// The message, since this is what `main` prints of an error that it returns.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "leaktop: {self}")
    }
}
