//! The files of `--report`. They are kept current as the run goes, and never take the place of a file of the user's.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{self, Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use leaktop_view::board::Board;
use parking_lot::Mutex;
use tempfile::NamedTempFile;

use super::claim::Claim;
use super::report_forms::{Form, is_report};
use crate::error::Error;
use crate::options::Showing;

/// Reports are written this often at first, and more rarely as the run goes on. A new finding is written at once.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(10);
/// After writing them, the viewer rests this many times as long as that took, however slow the disk or large the job.
const REST_FACTOR: u32 = 50;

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
    path: PathBuf,
    form: Form,
    overwrite: bool,
    /// From the first write on.
    claim: Option<Claim>,
    /// The file's size and time of change after the last write.
    stamp: Option<(u64, SystemTime)>,
}

impl ReportFiles {
    /// Finds out now what would go wrong later, and changes nothing. A report must not replace the `recording`.
    pub fn check(showing: &Showing, recording: Option<&Path>) -> Result<Self, Error> {
        let check = |path: &PathBuf| {
            let wrong = |why: &str| Error::Setting(format!("cannot write the report {}: {why}", path.display()));
            let form = Form::of(path).ok_or_else(|| wrong("its name must end in .json, .html or .txt"))?;
            if recording.is_some_and(|recording| resolve(recording) == resolve(path)) {
                return Err(wrong("that is the recording; choose another name"));
            }
            let tried = match path.exists() {
                true => File::options().append(true).open(path).map(drop),
                false => temporary_beside(path).map(drop),
            };
            tried.map_err(|error| {
                wrong(&format!("{}; choose a file in a folder that you can write to", error.kind()))
            })?;
            if !showing.overwrite && !is_replaceable(path) {
                let cure = "choose another name, or pass --overwrite (LEAKTOP_OVERWRITE=1)";
                return Err(wrong(&format!("that file exists, and is no leaktop report; {cure}")));
            }
            // The program may change its folder meanwhile.
            Ok(ReportFile { path: resolve(path), form, overwrite: showing.overwrite, claim: None, stamp: None })
        };
        let mut files: Vec<ReportFile> = Vec::new();
        for file in showing.report.iter().map(check) {
            let file = file?;
            if files.iter().all(|known| known.path != file.path) {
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
        for file in self.files.iter_mut().filter(|file| !is_stream(&file.path)) {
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
            written.map_err(Error::cannot(&format!("write the report {}", file.path.display())))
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
        if is_stream(&self.path) {
            let text = render(self.form, &mut board.lock());
            return fs::write(&self.path, text);
        }
        if let Some(warning) = self.secure()? {
            board.lock().warnings.push(warning);
        }
        let text = render(self.form, &mut board.lock());
        let written = self.replace(&text);
        self.stamp = stamp(&self.path);
        written
    }

    /// Makes sure that the path is ours to write, and moves on to another if it is not. Gives a warning if it has moved.
    fn secure(&mut self) -> io::Result<Option<String>> {
        if self.claim.as_ref().is_some_and(|claim| claim.is_at(&self.path)) && stamp(&self.path) == self.stamp {
            return Ok(None);
        }
        // If a report of ours has become empty, the program has opened the file and is about to write to it.
        let has_written = self.claim.take().is_some();
        let is_usable = |path: &Path| match path == self.path {
            true if self.overwrite => true,
            true if has_written => !path.exists() || is_report(path),
            _ => !is_stream(path) && is_replaceable(path),
        };
        let (path, claim) = Claim::first_free(&self.path, is_usable)?;
        let warning = (path != self.path).then(|| {
            format!("something else writes {}, so this report goes to {}", self.path.display(), path.display())
        });
        (self.path, self.claim) = (resolve(&path), Some(claim));
        Ok(warning)
    }

    /// Where it can, the file changes in one step, so that neither a reader nor a kill finds half a report.
    fn replace(&mut self, text: &str) -> io::Result<()> {
        let Ok(mut temporary) = temporary_beside(&self.path) else { return fs::write(&self.path, text) };
        let (old, new) = (fs::metadata(&self.path)?, temporary.as_file_mut());
        let _ = fchown(&*new, None, Some(old.gid())).and(fchown(&*new, Some(old.uid()), None));
        // Some network disks have no modes.
        let _ = new.set_permissions(old.permissions());
        new.write_all(text.as_bytes())?;
        let claim = Claim::of(new.try_clone()?);
        match temporary.persist(&self.path) {
            Ok(_) => self.claim = claim,
            // A file that is mounted into a container cannot be renamed over.
            Err(_) => fs::write(&self.path, text)?,
        }
        Ok(())
    }
}

fn is_stream(path: &Path) -> bool {
    path.exists() && !path.is_file()
}

/// Whether nothing of the user's is lost by writing there.
fn is_replaceable(path: &Path) -> bool {
    fs::metadata(path).map_or(true, |found| !found.is_file() || found.len() == 0) || is_report(path)
}

fn stamp(path: &Path) -> Option<(u64, SystemTime)> {
    fs::metadata(path).and_then(|found| Ok((found.len(), found.modified()?))).ok()
}

fn resolve(path: &Path) -> PathBuf {
    fs::canonicalize(path).or_else(|_| path::absolute(path)).unwrap_or_else(|_| path.into())
}

fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let path = resolve(path);
    let private = Permissions::from_mode(0o600);
    tempfile::Builder::new().prefix(".leaktop").permissions(private).tempfile_in(path.parent().unwrap_or(&path))
}
