//! How the screen learns that the watched program wants the keyboard.

use crate::terminal::Tty;

/// Whether the watched program is waiting for an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Asking {
    /// The keys are the screen's.
    No,
    /// It has only just begun to wait. Its prompt may be in the pane already, so keys are left unread.
    Perhaps,
    /// The screen makes way.
    Yes,
}

/// The watched program's need of the keyboard, for which the screen steps aside.
pub trait Prompts {
    /// It is called several times a second, never under the board's lock.
    fn asking(&mut self) -> Asking;

    /// Lets the user answer on the ordinary screen, and returns once the program has gone on.
    ///
    /// With `is_by_hand` the user has asked for it, so it waits for at least one line.
    fn answer(&mut self, tty: &mut Tty, is_by_hand: bool);
}
