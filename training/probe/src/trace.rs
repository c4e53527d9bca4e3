//! A call stack, as lines of the program.

use leaktop_protocol::site::Line;

/// The lines behind an operator.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Trace {
    /// The calls in the user's own code, innermost first.
    pub stack: Vec<Line>,
    /// The innermost line of a library other than torch, if it is deeper than those.
    pub library: Option<Line>,
    /// Whether an optimizer is running it.
    pub in_optimizer: bool,
}
