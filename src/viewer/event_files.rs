//! A folder of TensorBoard event files, one for each process.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{self, Path, PathBuf};
use std::process;
use std::time::SystemTime;

use leaktop_view::board::Board;
use leaktop_view::metrics::tensorboard;

use crate::error::Error;

/// A step is written if this many seconds have passed since the last one that was, or the steps have grown by 1/N. So a
/// short run is there whole, and a fast one does not fill the disk.
const LONGEST_GAP_SECONDS: f64 = 1.0;
const GAP_DIVISOR: u64 = 100;

pub struct EventFiles {
    pub path: PathBuf,
    /// By the index of their run.
    files: BTreeMap<usize, EventFile>,
    /// A file may end in half a record after a failure, and readers stop there.
    has_failed: bool,
}

struct EventFile {
    folder: PathBuf,
    file: Option<File>,
    unwritten: Vec<u8>,
    /// The step that was last taken, and its time since the monitor started.
    last: (u64, f64),
}

fn wall_time() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

/// TensorBoard draws one line for each folder, so only a lone process writes to the top one.
fn subfolder(board: &Board, index: usize) -> String {
    let run = &board.runs[index];
    let is_alone = index == 0 && board.comparison.is_none() && run.start.as_ref().is_none_or(|it| it.rank.is_none());
    let words = run.name.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    if is_alone { String::new() } else { words.collect::<Vec<_>>().join("-") }
}

impl EventFiles {
    /// Makes the folder, and checks that it can be written to.
    pub fn check(path: &Path) -> Result<Self, Error> {
        let made =
            fs::create_dir_all(path).and_then(|()| tempfile::tempfile_in(path)).and_then(|_| path::absolute(path));
        let path = made.map_err(|error| {
            let cure = "choose a folder that you can write to";
            Error::Setting(format!("cannot write metrics to {}: {}; {cure}", path.display(), error.kind()))
        })?;
        Ok(Self { path, files: BTreeMap::new(), has_failed: false })
    }

    /// Takes in the last step of the run with this index. It touches no file, since the board is locked.
    pub fn take_step(&mut self, board: &Board, index: usize, is_last: bool) {
        let run = &board.runs[index];
        let Some(sample) = run.last.as_ref().filter(|_| !self.has_failed) else { return };
        let file = self.files.entry(index).or_insert_with(|| EventFile {
            folder: self.path.join(subfolder(board, index)),
            file: None,
            unwritten: tensorboard::opening(wall_time()),
            last: (0, 0.0),
        });
        let (step, time) = file.last;
        let is_due = sample.step >= step + step / GAP_DIVISOR || sample.time >= time + LONGEST_GAP_SECONDS;
        if sample.step > step && (is_due || is_last) {
            file.unwritten.extend(tensorboard::scalars(wall_time(), sample.step, &run.metrics()));
            file.last = (sample.step, sample.time);
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let written = self.files.values_mut().try_for_each(EventFile::flush);
        written.inspect_err(|_| (self.has_failed, self.files) = (true, BTreeMap::new()))
    }
}

impl EventFile {
    fn flush(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(create_in(&self.folder)?),
        };
        file.write_all(&std::mem::take(&mut self.unwritten))
    }
}

/// TensorBoard finds the files by this name, and reads them in its order.
fn create_in(folder: &Path) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    File::create_new(folder.join(format!("events.out.tfevents.{:.6}.{host}.{}.leaktop", wall_time(), process::id())))
}
