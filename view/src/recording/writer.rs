//! Writes a recording: one file for all processes, or a folder with a file for each.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use leaktop_protocol::codec::{CLOSED, Header, write_event, write_line};
use leaktop_protocol::event::{Event, Start};

const BUFFER_BYTES: usize = 1 << 16;

/// Why recording cannot start.
#[derive(Debug, thiserror::Error)]
pub enum RecorderError {
    /// It would destroy a file.
    #[error(
        "{} exists already; choose another name, pass --overwrite (LEAKTOP_OVERWRITE=1), or give ranks a folder, as DIR/",
        .0.display()
    )]
    Exists(PathBuf),
    /// Its name promises what it would not be.
    #[error("cannot record to {}: a recording is plain text; name it .jsonl, and gzip it afterwards", .0.display())]
    Compressed(PathBuf),
    /// The place cannot be written to.
    #[error("cannot record to {}: {}; choose a place that you can write to", .0.display(), .1)]
    Unwritable(PathBuf, io::Error),
}

/// Writes events as they come. After a failure it writes no more.
#[derive(Debug)]
pub struct Recorder {
    path: PathBuf,
    header: Header,
    overwrite: bool,
    has_file_per_run: bool,
    files: BTreeMap<usize, BufWriter<File>>,
    has_failed: bool,
    warning: Option<String>,
}

impl Recorder {
    /// `path` is a folder if it is one already or ends in a slash.
    pub fn create(path: &Path, header: Header, overwrite: bool) -> Result<Self, RecorderError> {
        let unwritable = |error| RecorderError::Unwritable(path.into(), error);
        let is_folder = path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
        if !is_folder && path.extension().is_some_and(|extension| extension == "gz") {
            return Err(RecorderError::Compressed(path.into()));
        }
        let has_file_per_run = is_folder && header.lanes.is_empty();
        // The program may change its folder before a rank's file is made.
        let path = std::path::absolute(path).map_err(unwritable)?;
        let files = BTreeMap::new();
        let mut recorder = Self { path, header, overwrite, has_file_per_run, files, has_failed: false, warning: None };
        if is_folder {
            fs::create_dir_all(&recorder.path).map_err(unwritable)?;
            tempfile::tempfile_in(&recorder.path).map_err(unwritable)?;
        }
        if !has_file_per_run {
            let file =
                if is_folder { recorder.create_in_folder("comparison") } else { create(&recorder.path, overwrite) };
            let file = file.map_err(|error| match error.kind() {
                ErrorKind::AlreadyExists => RecorderError::Exists(recorder.path.clone()),
                _ => unwritable(error),
            })?;
            recorder.attempt(|recorder| recorder.begin(0, file));
        }
        Ok(recorder)
    }

    /// Takes the first free name, since a restarted rank must neither fail nor destroy what it recorded before.
    fn create_in_folder(&self, stem: &str) -> io::Result<File> {
        let mut name = format!("{stem}.jsonl");
        for attempt in 2_u64.. {
            match create(&self.path.join(&name), self.overwrite && !self.is_open(&name)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => name = format!("{stem}.{attempt}.jsonl"),
                file => return file,
            }
        }
        Err(ErrorKind::AlreadyExists.into())
    }

    /// Whether this recorder itself has written the folder's file of this name.
    fn is_open(&self, name: &str) -> bool {
        use std::os::unix::fs::MetadataExt;
        let Ok(named) = fs::metadata(self.path.join(name)) else { return false };
        self.files.values().any(|file| file.get_ref().metadata().is_ok_and(|own| own.ino() == named.ino()))
    }

    fn begin(&mut self, key: usize, file: File) -> io::Result<()> {
        let file = self.files.entry(key).or_insert(BufWriter::with_capacity(BUFFER_BYTES, file));
        write_line(file, &self.header)?;
        file.flush()
    }

    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> io::Result<()>) {
        if !self.has_failed
            && let Err(error) = work(self)
        {
            self.has_failed = true;
            self.files.clear();
            self.warning =
                Some(format!("recording to {} has stopped: {error}. Training goes on.", self.path.display()));
        }
    }

    /// Adds an event of the run with this index.
    pub fn write(&mut self, run: usize, event: &Event) {
        let key = if self.has_file_per_run { run } else { 0 };
        self.attempt(|recorder| {
            if !recorder.files.contains_key(&key) {
                let file = recorder.create_in_folder(&match event {
                    Event::Start(Start { rank: Some(rank), .. }) => format!("rank-{rank}"),
                    _ => "run".to_owned(),
                })?;
                recorder.begin(key, file)?;
            }
            recorder.files.get_mut(&key).map_or(Ok(()), |file| write_event(file, run, event))
        });
    }

    /// Hands what has been written to the system, where it survives the death of the process.
    pub fn flush(&mut self) {
        self.attempt(|recorder| recorder.files.values_mut().try_for_each(Write::flush));
    }

    /// Marks the recording as complete.
    pub fn close(&mut self) {
        self.attempt(|recorder| recorder.files.values_mut().try_for_each(|file| file.write_all(CLOSED.as_bytes())));
        self.flush();
    }

    /// Why recording has stopped. It is given once.
    pub fn take_warning(&mut self) -> Option<String> {
        self.warning.take()
    }
}

/// Nothing is lost by writing to an empty file, a pipe or a device.
fn create(path: &Path, overwrite: bool) -> io::Result<File> {
    match overwrite || fs::metadata(path).is_ok_and(|metadata| metadata.len() == 0) {
        true => File::create(path),
        false => File::create_new(path),
    }
}
