//! The files of `--report`, which are kept current as the run goes.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use leaktop_view::board::Board;
use parking_lot::Mutex;

use super::kept_file::{Contents, KeptFile, resolve};
use super::report_forms::{Form, is_report};
use crate::error::Error;
use crate::options::Showing;

/// Reports are written this often at first, and more rarely as the run goes on. A new finding is written at once.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(10);
/// After writing them, the viewer rests this many times as long as that took, however slow the disk or large the job.
const REST_FACTOR: u32 = 50;

const REPORT: Contents = Contents { noun: "report", is_ours: is_report };

/// Report files that are known to be writable.
pub struct ReportFiles {
    files: Vec<ReportFile>,
    started: Instant,
    /// When they are next written, and the earliest that news may bring that forward to.
    due: Instant,
    rested: Instant,
    /// The [`news`] that they hold.
    news: usize,
}

struct ReportFile {
    kept: KeptFile,
    form: Form,
}

impl ReportFiles {
    /// Finds out now what would go wrong later. A report must not replace the `recording`.
    pub fn check(showing: &Showing, recording: Option<&Path>) -> Result<Self, Error> {
        let check = |path: &PathBuf| {
            let form =
                Form::of(path).ok_or_else(|| REPORT.refusal(path, "its name must end in .json, .html or .txt"))?;
            if recording.is_some_and(|recording| resolve(recording) == resolve(path)) {
                return Err(REPORT.refusal(path, "that is the recording; choose another name"));
            }
            Ok(ReportFile { kept: KeptFile::check(path, REPORT, showing.overwrite)?, form })
        };
        let mut files: Vec<ReportFile> = Vec::new();
        for file in showing.report.iter().map(check) {
            let file = file?;
            if files.iter().all(|known| known.kept.path != file.kept.path) {
                files.push(file);
            }
        }
        let now = Instant::now();
        Ok(Self { files, started: now, due: now, rested: now, news: 0 })
    }

    /// Call it often while the run goes on. A failure is left for the last write to tell of.
    pub fn keep_current(&mut self, board: &Mutex<Board>) {
        let (now, latest) = (Instant::now(), news(&board.lock()));
        if now < self.rested || (now < self.due && latest == self.news) {
            return;
        }
        // A pipe or a device gets one report, at the end.
        for file in self.files.iter_mut().filter(|file| !file.kept.is_stream()) {
            let _ = file.write(board, Form::render_unfinished);
        }
        self.news = latest;
        self.rested = now + now.elapsed() * REST_FACTOR;
        self.due = now + (self.started.elapsed() / 10).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
    }

    /// Writes all that can be written, and tells of the first that cannot.
    pub fn finish(mut self, board: &Mutex<Board>) -> Result<(), Error> {
        let written = self.files.iter_mut().map(|file| {
            let written = file.write(board, |form, board| form.render(board));
            written.map_err(Error::cannot(&format!("write the report {}", file.kept.path.display())))
        });
        written.collect::<Vec<_>>().into_iter().collect()
    }
}

/// A number that changes when a finding comes or goes, or a run ends.
fn news(board: &Board) -> usize {
    let of_run = board.runs.iter().map(|run| (&run.diagnosis, usize::from(run.end.is_some())));
    of_run.map(|(diagnosis, ends)| diagnosis.findings.len() + 2 * diagnosis.withdrawn.len() + ends).sum()
}

impl ReportFile {
    fn write(&mut self, board: &Mutex<Board>, render: fn(Form, &mut Board) -> String) -> io::Result<()> {
        self.kept.write(|_, warning| {
            let mut board = board.lock();
            board.warnings.extend(warning);
            render(self.form, &mut board)
        })
    }
}
