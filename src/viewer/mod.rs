//! Takes events to a board, and shows the board: on the screen, in the log and in the reports.

mod alerts;
mod claim;
mod event_files;
mod intake;
mod kept_file;
mod log;
mod metrics_files;
mod report_files;
mod report_forms;
mod showing;

pub use self::intake::Intake;
pub use self::kept_file::{Contents, KeptFile, resolve};
pub use self::report_files::ReportFiles;
pub use self::showing::{Progress, Viewer};
