//! The screen without the terminal. Keys change its state, and drawing reads it.

pub(crate) mod alerts;
mod fixes;
mod intended;
pub(crate) mod keys;
mod listing;
pub(crate) mod mouse;
mod refresh;
pub(crate) mod requests;
mod state;
mod timeline;
mod tracing;

pub use self::state::App;
pub(crate) use self::state::{Dialog, Page};
