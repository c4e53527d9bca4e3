//! Opens a recording, or a folder with one for each rank, onto a board.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use leaktop_protocol::codec::{Entry, Fault, Header, MAX_RUNS, Reader};
use leaktop_protocol::event::{End, Ending, Event};

use crate::board::Board;
use crate::router::Router;

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
const BUFFER_BYTES: usize = 1 << 16;
/// Further damaged lines of a file are only counted.
const MOST_NAMED_DAMAGE: u64 = 10;
/// While following, a file gives this many entries a turn, so that the board is never locked for long.
const ENTRIES_PER_TURN: usize = 2000;

/// Why a recording cannot be opened.
#[derive(Debug, thiserror::Error)]
#[error("{} {fault}", path.display())]
pub struct ReplayError {
    /// The file or folder.
    pub path: PathBuf,
    /// What is wrong with it.
    pub fault: Fault,
}

/// One file.
struct RecordingFile {
    path: PathBuf,
    /// Opened once the file has bytes to tell its compression by, and closed when it has been read.
    reader: Option<Reader<Box<dyn BufRead + Send>>>,
    is_recording: bool,
    is_over: bool,
    /// The board's index for each of the file's run numbers.
    runs: HashMap<usize, usize>,
    damaged: u64,
}

impl RecordingFile {
    fn new(path: PathBuf) -> Self {
        Self { path, reader: None, is_recording: false, is_over: false, runs: HashMap::new(), damaged: 0 }
    }

    /// With `is_final`, the file will not grow, so its last line needs no line end.
    fn next_entry(&mut self, is_final: bool) -> Result<Option<Entry>, Fault> {
        if self.reader.is_none() {
            self.reader = open(&self.path)?.map(Reader::new);
        }
        let Some(reader) = &mut self.reader else { return if is_final { Err(Fault::Empty) } else { Ok(None) } };
        match reader.next_entry()? {
            None if is_final => reader.last_entry(),
            entry => Ok(entry),
        }
    }

    fn skip_damaged(&mut self, line: u64, board: &mut Board) {
        self.damaged += 1;
        if self.damaged <= MOST_NAMED_DAMAGE {
            board.warnings.push(format!("{}: line {line} is damaged and was skipped", self.path.display()));
        }
    }

    fn close(&mut self, board: &mut Board) {
        (self.reader, self.is_over) = (None, true);
        if self.damaged > MOST_NAMED_DAMAGE {
            let more = self.damaged - MOST_NAMED_DAMAGE;
            board.warnings.push(format!("{}: {more} more damaged lines were skipped", self.path.display()));
        }
    }
}

/// The file as UTF-8 text, or `None` if it is empty.
pub(crate) fn open(path: &Path) -> io::Result<Option<Box<dyn BufRead + Send>>> {
    let mut file = BufReader::with_capacity(BUFFER_BYTES, File::open(path)?);
    let bytes: Box<dyn Read + Send> = match file.fill_buf()? {
        [] => return Ok(None),
        start if start.starts_with(GZIP_MAGIC) => Box::new(MultiGzDecoder::new(file)),
        _ => Box::new(file),
    };
    // UTF-8 passes through undecoded, so a file that is still growing can be read on after its end.
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    Ok(Some(Box::new(BufReader::with_capacity(BUFFER_BYTES, text))))
}

/// A recording that is being read.
pub struct Replay {
    path: PathBuf,
    is_folder: bool,
    sources: Vec<RecordingFile>,
    /// Present from the first header on.
    router: Option<Router>,
}

impl Replay {
    /// Reads nothing yet.
    pub fn open(path: &Path) -> Result<Self, ReplayError> {
        let metadata = fs::metadata(path).map_err(|error| ReplayError { path: path.into(), fault: error.into() })?;
        let sources = if metadata.is_dir() { Vec::new() } else { vec![RecordingFile::new(path.into())] };
        Ok(Self { path: path.into(), is_folder: metadata.is_dir(), sources, router: None })
    }

    /// Reads some of what has been written since the last call, and says whether there was any.
    pub fn follow(&mut self, board: &mut Board) -> Result<bool, ReplayError> {
        self.read(board, false)
    }

    /// Whether every file has said that it is complete.
    pub fn is_complete(&self) -> bool {
        self.router.is_some() && self.sources.iter().all(|source| source.is_over || !source.is_recording)
    }

    /// Reads all that is left, and takes it that no more will come.
    pub fn finish(mut self, board: &mut Board) -> Result<(), ReplayError> {
        self.read(board, true)?;
        let Some(router) = self.router else {
            let fault = Fault::Foreign("it is a folder with no recording in it");
            return Err(ReplayError { path: self.path, fault });
        };
        for run in board.runs.iter_mut().filter(|run| run.end.is_none()) {
            let reason = "The recording breaks off: the job was killed, or is still running (--follow shows the rest).";
            run.apply(Event::End(End::new(Ending::Killed, Some(reason.to_owned()))));
        }
        router.refresh(board);
        board.done = true;
        Ok(())
    }

    fn read(&mut self, board: &mut Board, is_final: bool) -> Result<bool, ReplayError> {
        if self.is_folder {
            self.list_folder().map_err(|error| ReplayError { path: self.path.clone(), fault: error.into() })?;
        }
        let mut has_news = false;
        for source in self.sources.iter_mut().filter(|source| !source.is_over) {
            match read_source(source, &mut self.router, board, is_final) {
                Ok(news) => has_news |= news,
                // A job's folder also holds its logs, reports and checkpoints.
                Err(fault @ (Fault::Foreign(_) | Fault::Empty | Fault::Io(_))) if self.is_folder => {
                    if source.is_recording || source.path.file_name().is_some_and(is_named_as_recording) {
                        board.warnings.push(format!("{} {fault}", source.path.display()));
                    }
                    source.close(board);
                }
                Err(fault) => return Err(ReplayError { path: source.path.clone(), fault }),
            }
        }
        self.router.iter().for_each(|router| router.refresh(board));
        Ok(has_news)
    }

    fn list_folder(&mut self) -> io::Result<()> {
        let mut paths: Vec<_> = fs::read_dir(&self.path)?.flatten().map(|entry| entry.path()).collect();
        paths.retain(|path| !self.sources.iter().any(|source| source.path == *path) && path.is_file());
        // Rank 10 comes after rank 9.
        paths.sort_by_cached_key(|path| (path.as_os_str().len(), path.clone()));
        self.sources.extend(paths.into_iter().map(RecordingFile::new));
        Ok(())
    }
}

fn is_named_as_recording(name: &std::ffi::OsStr) -> bool {
    name.to_string_lossy().contains(".jsonl")
}

fn read_source(
    source: &mut RecordingFile,
    router: &mut Option<Router>,
    board: &mut Board,
    is_final: bool,
) -> Result<bool, Fault> {
    let (mut count, mut is_closed) = (0, false);
    while (is_final || is_closed || count < ENTRIES_PER_TURN)
        && let Some(entry) = source.next_entry(is_final)?
    {
        count += 1;
        match (entry, &mut *router) {
            (Entry::Header(header), router) => begin(source, &header, router, board)?,
            (Entry::Event(number, event), Some(router)) => {
                let run = match source.runs.get(&number) {
                    Some(&run) => run,
                    None if board.comparison.is_some() => continue,
                    None if board.runs.len() >= MAX_RUNS => return Err(Fault::TooManyRuns),
                    None => *source.runs.entry(number).or_insert(Router::admit(board, &event)),
                };
                router.apply(board, run, event);
            }
            (Entry::Event(..), None) => {}
            (Entry::Damaged(line), _) => source.skip_damaged(line, board),
            (Entry::Closed, _) => is_closed = true,
        }
    }
    if is_final || is_closed {
        source.close(board);
    }
    Ok(count > 0)
}

fn begin(
    source: &mut RecordingFile,
    header: &Header,
    router: &mut Option<Router>,
    board: &mut Board,
) -> Result<(), Fault> {
    if router.is_none() {
        board.title.clone_from(&header.title);
        *router = Some(Router::new(board, &header.lanes));
        source.runs.extend((0..header.lanes.len()).map(|lane| (lane, lane)));
    } else if board.comparison.is_some() || !header.lanes.is_empty() {
        return Err(Fault::Foreign("a comparison cannot be shown beside other runs, so open this file by itself"));
    }
    source.is_recording = true;
    Ok(())
}
