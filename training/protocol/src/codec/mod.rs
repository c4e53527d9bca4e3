//! The event stream as JSON Lines after a versioned header: on disk, and on the socket to a parent viewer.

mod header;
mod migration;
mod reader;
mod writer;

pub use self::header::{FORMAT, Header};
pub use self::reader::{Entry, Fault, MAX_LINE_BYTES, MAX_RUNS, Reader};
pub use self::writer::{CLOSED, write_event, write_line};
