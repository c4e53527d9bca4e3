//! The terminal interface of leaktop. It shows a board and sends commands; it knows nothing of libtorch.
//!
//! This crate is internal. Programs depend on `leaktop`, whose API is the stable one.

mod app;
mod draw;
mod mode;
mod output;
mod prompts;
mod screen;
mod terminal;

pub use app::App;
pub use mode::{Exit, Mode};
pub use output::{Capture, Output, Stream};
pub use prompts::{Asking, Prompts};
pub use screen::{Screen, ScreenInputs};
pub use terminal::{Claim, Tty};
