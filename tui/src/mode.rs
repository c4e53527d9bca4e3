//! What the screen is opened for, and why it closes.

/// What is being watched, which decides the keys and what quitting means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// A built-in scenario: `q` quits at once.
    Demo,
    /// The user's own training: `q` asks whether it stops or goes on.
    Attached,
    /// A job that `leaktop attach` has joined: `q` leaves it running.
    Visiting,
    /// The lanes of a comparison.
    Compare,
    /// A recording.
    Replay {
        /// Whether it is still being written.
        follow: bool,
    },
}

/// Why the screen closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The user wants training to end.
    StopTraining,
    /// The user wants training to go on, or there is none to stop.
    LeaveRunning,
    /// The interrupt flag was set, or the terminal is gone.
    Interrupted,
}
