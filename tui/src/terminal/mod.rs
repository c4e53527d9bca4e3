//! The user's terminal: its modes and keys, and its alternate screen.

mod decode;
mod display;
mod tty;

pub(crate) use self::display::Display;
pub use self::tty::{Claim, Tty};
