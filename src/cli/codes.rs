//! The command's exit codes.

use leaktop_view::board::Board;

use crate::error::Error;
use crate::gate::Judgement;
use crate::options::Showing;
use crate::stderr::say;

pub const FAILURE_CODE: i32 = 1;
pub const USAGE_CODE: i32 = 2;

/// The first that applies: a failed condition, the program's `own` code, a report that was not written.
pub fn exit_code(board: &Board, showing: &Showing, own: i32, written: Result<(), Error>) -> i32 {
    let is_written = written.inspect_err(|error| say(format!("error: {error}"))).is_ok();
    match Judgement::of(board, showing).code(own) {
        0 if !is_written => FAILURE_CODE,
        code => code,
    }
}
