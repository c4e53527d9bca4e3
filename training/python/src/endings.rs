//! Turns the agent's account of an ending into the probe's.

use leaktop_protocol::event::End;
use leaktop_protocol::failure::{AFTER_KILLED_CHILD, Error, ErrorType};
use pyo3::prelude::*;

use crate::cells;
use crate::frames::Frames;

/// The fields of the agent's `Error`.
pub type PythonError = (String, bool, String);

/// Adds the fatal error's place to the type that `end` gives as its reason. `lines` is the traceback, innermost last.
pub fn complete(py: Python<'_>, frames: &Frames, end: End, lines: &[(String, u32)], errors: Vec<PythonError>) -> End {
    let line = lines.iter().rfind(|(file, _)| frames.owners.is_users(file)).or(lines.last());
    let place = line.map_or(String::new(), |line| format!(" at {}", cells::line(py, line.clone())));
    let kill = if errors.iter().any(|(kind, ..)| kind == "killed-child") { AFTER_KILLED_CHILD } else { "" };
    let reason = end.reason.map(|reason| format!("{reason}{place}{kill}"));
    End { reason, errors: errors.into_iter().map(error).collect(), ..end }
}

fn error((kind, is_native, text): PythonError) -> Error {
    let kind = match kind.as_str() {
        "torch-out-of-memory" => ErrorType::TorchOutOfMemory,
        "other-out-of-memory" => ErrorType::OtherOutOfMemory,
        "host-memory" => ErrorType::HostMemory,
        "handled-refusal" => ErrorType::HandledRefusal,
        _ => ErrorType::Other,
    };
    Error { kind, is_native, text }
}
