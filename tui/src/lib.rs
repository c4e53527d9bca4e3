//! The terminal interface of leaktop. It shows a board and sends commands; it knows nothing of libtorch.
//!
//! This crate is internal. Programs depend on `leaktop`, whose API is the stable one.

mod app;
mod draw;
mod keyboard;
mod output;
mod screen;
mod terminal;
mod tty;

pub use app::App;
pub use output::{Capture, Output, Stream};
pub use screen::{Asking, Exit, Mode, Prompts, Screen, View};
pub use tty::{Claim, Tty};
