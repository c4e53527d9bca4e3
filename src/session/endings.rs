//! Finishes a session whose program ends without doing so: by a panic, an exit or a signal.

use std::panic::{self, PanicHookInfo};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Once, Weak};
use std::thread;
use std::time::Duration;

use leaktop_probe::at_exit;
use leaktop_protocol::event::{End, Ending};
use leaktop_protocol::failure::{self, ErrorType};
use leaktop_protocol::site::Line;
use parking_lot::Mutex;
use signal_hook::low_level::{exit, signal_name};

use super::shared::{JUDGEMENT_AT_EXIT, Shared};
use super::uplink;
use crate::error::Error;
use crate::threads::spawn;

const SIGNAL_TICK: Duration = Duration::from_millis(50);
/// A signal is never held for longer than this, whatever is stuck.
const SIGNAL_PATIENCE: Duration = Duration::from_secs(15);
/// What comes ahead of libtorch's own words when tch's error is formatted: by `unwrap` or `{:?}`, and by `{}`.
const TCH_ERROR_MARKS: [&str; 2] = ["Torch(\"", "Internal torch error: "];

static CURRENT: Mutex<Weak<Shared>> = Mutex::new(Weak::new());
static LAST_PANIC: Mutex<Option<End>> = Mutex::new(None);
/// Whether no step has followed the last panic.
static PANIC_IS_FRESH: AtomicBool = AtomicBool::new(false);

/// Has a panic, an exit or a held signal finish this session.
pub fn guard(session: &Arc<Shared>) -> Result<(), Error> {
    static HOOKED: Once = Once::new();
    *CURRENT.lock() = Arc::downgrade(session);
    forget_panic();
    if !thread::panicking() {
        HOOKED.call_once(|| {
            let previous = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                previous(info);
                on_panic(info);
            }));
        });
    }
    if session.signals.is_some() {
        let session = Arc::downgrade(session);
        spawn("signals", move || await_signal(&session))?;
    }
    Ok(())
}

fn await_signal(session: &Weak<Shared>) {
    while let Some(session) = session.upgrade().filter(|session| !session.is_finished()) {
        if let Some(signal) = session.signals.as_ref().and_then(|signals| signals.arrived()) {
            let stopping = Arc::clone(&session);
            let reason = format!("by {}", signal_name(signal).unwrap_or("a signal"));
            if spawn("stop", move || stopping.stop(reason)).is_ok() {
                thread::sleep(SIGNAL_PATIENCE);
            }
            return session.signals.iter().for_each(|signals| signals.release());
        }
        drop(session);
        thread::sleep(SIGNAL_TICK);
    }
}

fn on_panic(info: &PanicHookInfo) {
    let payload = info.payload();
    let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
    let errors = vec![error_in(message.unwrap_or_default())];
    let line = info.location().map(|at| Line { file: at.file().to_owned(), line: at.line() });
    let place = line.map_or(String::new(), |line| format!(" at {line}"));
    // In a forked child the lock may be held for good.
    if let Some(mut last) = LAST_PANIC.try_lock() {
        *last = Some(End { errors, ..End::new(Ending::Failed, Some(format!("a panic{place}"))) });
        PANIC_IS_FRESH.store(true, Relaxed);
    }
    let is_ours = thread::current().name().is_some_and(|name| name.starts_with("leaktop-"));
    if cfg!(panic = "abort") && !is_ours {
        finish_current();
    }
}

/// A panic's message may hold secrets, so only the probe gets it.
fn error_in(message: &str) -> failure::Error {
    let libtorchs = TCH_ERROR_MARKS.iter().find_map(|mark| Some(message.split_once(mark)?.1));
    failure::Error {
        kind: ErrorType::Other,
        is_native: libtorchs.is_some(),
        text: libtorchs.unwrap_or(message).to_owned(),
    }
}

/// The program has caught its panic and gone on.
pub fn forget_panic() {
    PANIC_IS_FRESH.store(false, Relaxed);
}

pub fn by_panic() -> End {
    LAST_PANIC.lock().clone().unwrap_or(End::new(Ending::Failed, None))
}

fn finish_current() {
    let current = CURRENT.try_lock().and_then(|current| current.upgrade());
    let Some(session) = current.filter(|session| !session.watch.is_forked_child()) else { return };
    let end = if PANIC_IS_FRESH.load(Relaxed) { by_panic() } else { session.watch.presumed_end() };
    // An exiting thread has lost its thread-locals already.
    let _ = spawn("finish", move || session.finish_or_say(end)).map(|finishing| finishing.join());
}

/// Has the process's exit finish the guarded session, and settle its ending and its exit code.
pub fn hook_exit() {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        at_exit(|code| {
            finish_current();
            uplink::report_exit(code);
            let judged = JUDGEMENT_AT_EXIT.lock().code(code.into());
            if judged != i32::from(code) {
                exit(judged);
            }
        });
    });
}
