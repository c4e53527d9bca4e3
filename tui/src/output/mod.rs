//! The watched program's own output: shown in a pane while the screen is up, and given back afterwards.

mod capture;
mod pane;
mod spill;
mod store;
mod stream;

pub use self::capture::Capture;
pub use self::store::Output;
pub use self::stream::Stream;
