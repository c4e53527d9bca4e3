//! The files of `--report`.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use leaktop_view::board::Board;
use leaktop_view::report::{self, html};
use tempfile::NamedTempFile;

use crate::error::Error;

type Render = fn(&Board) -> String;

/// ReportFiles that are known to be writable.
pub struct ReportFiles(Vec<(PathBuf, Render)>);

impl ReportFiles {
    /// Finds out now what would go wrong at the end. `recording` is the file that a report must not replace.
    pub fn check(paths: &[PathBuf], recording: Option<&Path>) -> Result<Self, Error> {
        let check = |path: &PathBuf| {
            let wrong = |why: String| Error::Setting(format!("cannot write the report {}: {why}", path.display()));
            let render: Render = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
                Some("json") => report::json,
                Some("html" | "htm") => html::page,
                Some("txt") => report::words::report,
                _ => return Err(wrong("its name must end in .json, .html or .txt".to_owned())),
            };
            if recording.is_some_and(|recording| resolve(recording) == resolve(path)) {
                return Err(wrong("that is the recording; choose another name".to_owned()));
            }
            let tried = match path.exists() {
                true => File::options().append(true).open(path).map(drop),
                false => temporary_beside(path).map(drop),
            };
            tried
                .map_err(|error| wrong(format!("{}; choose a file in a folder that you can write to", error.kind())))?;
            // The program may change its folder meanwhile.
            Ok((resolve(path), render))
        };
        paths.iter().map(check).collect::<Result<_, _>>().map(Self)
    }

    /// Writes all that can be written, and tells of the first that cannot.
    pub fn write(&self, board: &Board) -> Result<(), Error> {
        let written = self.0.iter().map(|(path, render)| {
            replace(path, &render(board)).map_err(Error::cannot(&format!("write the report {}", path.display())))
        });
        written.collect::<Vec<_>>().into_iter().collect()
    }
}

fn resolve(path: &Path) -> PathBuf {
    fs::canonicalize(path).or_else(|_| path::absolute(path)).unwrap_or_else(|_| path.into())
}

fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let path = resolve(path);
    let readable = Permissions::from_mode(0o666);
    tempfile::Builder::new().prefix(".leaktop").permissions(readable).tempfile_in(path.parent().unwrap_or(&path))
}

/// Where it can, the file appears whole, for whoever is waiting for it.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let is_replaceable = path.is_file() || !path.exists();
    let Some(Ok(mut temporary)) = is_replaceable.then(|| temporary_beside(path)) else { return fs::write(path, text) };
    temporary.as_file_mut().write_all(text.as_bytes())?;
    temporary.persist(path).map(drop).or_else(|_| fs::write(path, text))
}
