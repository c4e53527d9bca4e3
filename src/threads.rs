//! Starting our threads, and waiting for them.

use std::thread::JoinHandle;

use crate::error::Error;

/// Never sent: the channel's closing is the message.
pub enum Never {}

/// Starts a named thread that takes no signals. It must start no process, which would inherit that.
pub fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>, Error> {
    leaktop_probe::spawn_thread(name, work).map_err(Error::cannot("start a thread"))
}

/// Waits for a thread whose work can fail.
pub fn join<T>(thread: JoinHandle<Result<T, Error>>) -> Result<T, Error> {
    thread.join().unwrap_or_else(|_| Err(Error::System("the viewer panicked, which is a bug in leaktop".to_owned())))
}
