//! A file that is written again and again, each time whole, and that never takes the place of a file of the user's.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{self, Path, PathBuf};
use std::time::SystemTime;

use tempfile::NamedTempFile;

use super::claim::Claim;
use crate::error::Error;

/// A larger file is not read to find out whether it is ours.
const LARGEST_FILE: u64 = 64 << 20;

/// What such a file holds.
#[derive(Clone, Copy)]
pub struct Contents {
    /// Such as `report`.
    pub noun: &'static str,
    /// Whether leaktop, of any release, has written this text and nothing else is in it.
    pub is_ours: fn(&str) -> bool,
}

pub struct KeptFile {
    pub path: PathBuf,
    contents: Contents,
    overwrite: bool,
    /// From the first write on.
    claim: Option<Claim>,
    /// The file's size and time of change after the last write.
    stamp: Option<(u64, SystemTime)>,
}

impl Contents {
    pub fn refusal(self, path: &Path, why: &str) -> Error {
        Error::Setting(format!("cannot write the {} {}: {why}", self.noun, path.display()))
    }

    fn are_in(self, path: &Path) -> bool {
        let is_small = fs::metadata(path).is_ok_and(|found| found.is_file() && found.len() <= LARGEST_FILE);
        is_small && fs::read_to_string(path).is_ok_and(|text| (self.is_ours)(&text))
    }

    /// Whether nothing of the user's is lost by writing there.
    fn may_replace(self, path: &Path) -> bool {
        fs::metadata(path).map_or(true, |found| !found.is_file() || found.len() == 0) || self.are_in(path)
    }
}

impl KeptFile {
    /// Finds out now what would go wrong later. It makes a missing folder, and changes nothing else.
    pub fn check(path: &Path, contents: Contents, overwrite: bool) -> Result<Self, Error> {
        let tried = match path.exists() {
            true => File::options().append(true).open(path).map(drop),
            false => path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| temporary_beside(path).map(drop)),
        };
        tried.map_err(|error| {
            contents.refusal(path, &format!("{}; choose a file in a folder that you can write to", error.kind()))
        })?;
        if !overwrite && !contents.may_replace(path) {
            let cure = "choose another name, or pass --overwrite (LEAKTOP_OVERWRITE=1)";
            return Err(
                contents.refusal(path, &format!("that file exists, and is not a leaktop {}; {cure}", contents.noun))
            );
        }
        // The program may change its folder meanwhile.
        Ok(Self { path: resolve(path), contents, overwrite, claim: None, stamp: None })
    }

    /// Whether it is a pipe or a device, which can be written only once.
    pub fn is_stream(&self) -> bool {
        is_stream(&self.path)
    }

    /// Writes what `render` gives. That is told if something else has taken the name, so that the file has moved.
    pub fn write(&mut self, render: impl FnOnce(&Path, Option<String>) -> String) -> io::Result<()> {
        if self.is_stream() {
            return fs::write(&self.path, render(&self.path, None));
        }
        let warning = self.secure()?;
        let written = self.replace(&render(&self.path, warning));
        self.stamp = stamp(&self.path);
        written
    }

    /// Makes sure that the path is ours to write, and moves on to another if it is not. Gives a warning if it has moved.
    fn secure(&mut self) -> io::Result<Option<String>> {
        if self.claim.as_ref().is_some_and(|claim| claim.is_at(&self.path)) && stamp(&self.path) == self.stamp {
            return Ok(None);
        }
        // If a file of ours has become empty, the program has opened the file and is about to write to it.
        let has_written = self.claim.take().is_some();
        let is_usable = |path: &Path| match path == self.path {
            true if self.overwrite => true,
            true if has_written => !path.exists() || self.contents.are_in(path),
            _ => !is_stream(path) && self.contents.may_replace(path),
        };
        let (path, claim) = Claim::first_free(&self.path, is_usable)?;
        let warning = (path != self.path).then(|| {
            format!(
                "something else writes {}, so this {} goes to {}",
                self.path.display(),
                self.contents.noun,
                path.display()
            )
        });
        (self.path, self.claim) = (resolve(&path), Some(claim));
        Ok(warning)
    }

    /// Where it can, the file changes in one step, so that neither a reader nor a kill finds half of it.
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

fn stamp(path: &Path) -> Option<(u64, SystemTime)> {
    fs::metadata(path).and_then(|found| Ok((found.len(), found.modified()?))).ok()
}

pub fn resolve(path: &Path) -> PathBuf {
    fs::canonicalize(path).or_else(|_| path::absolute(path)).unwrap_or_else(|_| path.into())
}

fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let path = resolve(path);
    let private = Permissions::from_mode(0o600);
    tempfile::Builder::new().prefix(".leaktop").permissions(private).tempfile_in(path.parent().unwrap_or(&path))
}
