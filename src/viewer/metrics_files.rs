//! The files of `--metrics`. A failure to write one is a warning, given once, and never fails the run.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use leaktop_view::board::Board;
use leaktop_view::metrics::prometheus;
use parking_lot::Mutex;

use super::event_files::EventFiles;
use super::kept_file::{Contents, KeptFile};
use crate::error::Error;

const TEXT_EVERY: Duration = Duration::from_secs(1);
const TEXT: Contents = Contents { noun: "metrics file", is_ours: prometheus::is_ours };

pub struct MetricsFiles {
    texts: Vec<KeptFile>,
    folders: Vec<EventFiles>,
    texts_due: Instant,
    failed: Failed,
}

/// The files that have been warned of.
#[derive(Default)]
struct Failed(Vec<PathBuf>);

impl Failed {
    fn note(&mut self, path: &Path, written: io::Result<()>, board: &Mutex<Board>) {
        if let Some(error) = written.err().filter(|_| self.0.iter().all(|known| known != path)) {
            self.0.push(path.to_owned());
            board
                .lock()
                .warnings
                .push(format!("cannot write metrics to {}: {error}. Training goes on.", path.display()));
        }
    }
}

impl MetricsFiles {
    /// Finds out now what would go wrong later.
    pub fn check(paths: &[PathBuf], overwrite: bool) -> Result<Self, Error> {
        let (mut texts, mut folders) = (Vec::new(), Vec::new());
        for (index, path) in paths.iter().enumerate() {
            match path.extension().is_some_and(|extension| extension == "prom") {
                _ if paths[..index].contains(path) => {}
                _ if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                    folders.push(EventFiles::check(path)?)
                }
                true => texts.push(KeptFile::check(path, TEXT, overwrite)?),
                false => {
                    return Err(TEXT.refusal(path, "end its name with .prom for Prometheus, or with / for TensorBoard"));
                }
            }
        }
        Ok(Self { texts, folders, texts_due: Instant::now(), failed: Failed::default() })
    }

    /// The run with this index has just ended a step.
    pub fn take_step(&mut self, board: &Mutex<Board>, run: usize) {
        self.folders.iter_mut().for_each(|folder| folder.take_step(&board.lock(), run, false));
    }

    /// Call it often.
    pub fn keep_current(&mut self, board: &Mutex<Board>) {
        self.write(board, false);
    }

    fn write(&mut self, board: &Mutex<Board>, is_last: bool) {
        for folder in &mut self.folders {
            let written = folder.flush();
            self.failed.note(&folder.path, written, board);
        }
        if is_last || Instant::now() >= self.texts_due {
            // A pipe or a device gets one version, at the end.
            for file in self.texts.iter_mut().filter(|file| is_last || !file.is_stream()) {
                let written = file.write(|path, warning| {
                    let mut board = board.lock();
                    board.warnings.extend(warning);
                    prometheus::text(&board, &path.file_stem().unwrap_or_default().to_string_lossy())
                });
                self.failed.note(&file.path, written, board);
            }
            self.texts_due = Instant::now() + TEXT_EVERY;
        }
    }

    pub fn finish(mut self, board: &Mutex<Board>) {
        for folder in &mut self.folders {
            let board = board.lock();
            (0..board.runs.len()).for_each(|run| folder.take_step(&board, run, true));
        }
        self.write(board, true);
    }
}
