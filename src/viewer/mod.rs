//! Takes events to a board, and shows the board: on the screen, in the log and in the reports.

mod claim;
mod intake;
mod log;
mod report_files;
mod report_forms;
mod showing;

pub use self::intake::Intake;
pub use self::report_files::ReportFiles;
pub use self::showing::{Progress, Viewer};
