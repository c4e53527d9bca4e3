//! Copies files for a view, within a budget, since a working folder may hold a whole data set.

use std::collections::VecDeque;
use std::fs::{self, File, FileTimes, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use super::explain;

/// What may still be copied.
pub struct Budget {
    pub bytes: u64,
    /// Files and folders. Looking at one spends it, whether or not it is then copied.
    pub entries: usize,
}

impl Budget {
    /// At most `bytes`, and never so much that several views could fill the disk that has `folder`.
    pub fn new(bytes: u64, entries: usize, folder: &Path) -> Self {
        let free = rustix::fs::statvfs(folder).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        Self { bytes: bytes.min(free / 8), entries }
    }

    /// Spends `bytes`, if that many are left.
    pub fn take(&mut self, bytes: u64) -> bool {
        self.bytes.checked_sub(bytes).map(|left| self.bytes = left).is_some()
    }

    /// Whether `path` holds only files, folders and links of one file system, and all of them fit.
    pub fn has_room_for(&mut self, path: &Path, device: u64) -> bool {
        let (mut pending, mut bytes) = (vec![path.to_owned()], 0);
        while let Some(path) = pending.pop() {
            let Ok(found) = fs::symlink_metadata(&path) else { return false };
            bytes += found.len();
            let is_plain = found.is_dir() || found.is_file() || found.is_symlink();
            if !is_plain || found.dev() != device || bytes > self.bytes {
                return false;
            }
            if found.is_dir() {
                let Some(entries) = self.list(&path) else { return false };
                pending.extend(entries);
            }
        }
        true
    }

    /// The paths in a folder, unless it cannot be read or has too many.
    fn list(&mut self, folder: &Path) -> Option<Vec<PathBuf>> {
        let entries = fs::read_dir(folder).ok()?.take(self.entries + 1).map(|entry| Some(entry.ok()?.path()));
        let paths: Vec<_> = entries.collect::<Option<_>>()?;
        self.entries = self.entries.checked_sub(paths.len())?;
        Some(paths)
    }
}

/// Keeps the mode and the times, by which programs choose their latest checkpoint and Python trusts its bytecode.
pub fn copy_file(from: &Path, to: &Path, found: &Metadata) -> io::Result<()> {
    fs::copy(from, to)?;
    copy_times(to, found)
}

fn copy_times(to: &Path, found: &Metadata) -> io::Result<()> {
    File::open(to)?.set_times(FileTimes::new().set_accessed(found.accessed()?).set_modified(found.modified()?))
}

/// Copies `from` to the new path `to`, the top levels first, and leaves out `except`.
///
/// What does not fit or cannot be read becomes a link to the original. Gives whether everything was copied.
pub fn copy_tree(from: &Path, to: &Path, except: &Path, budget: &mut Budget) -> io::Result<bool> {
    let (mut pending, mut folders) = (VecDeque::from([(from.to_owned(), to.to_owned())]), Vec::new());
    let mut is_complete = true;
    while let Some((from, to)) = pending.pop_front() {
        let Some(found) = fs::symlink_metadata(&from).ok().filter(|_| from != except) else { continue };
        // A Python environment has tens of thousands of files, and training writes none of them.
        let is_worth_copying = found.is_dir() && (folders.is_empty() || !from.join("pyvenv.cfg").exists());
        let made = if found.is_symlink() {
            fs::read_link(&from).and_then(|target| symlink(target, &to))
        } else if found.is_file() && File::open(&from).is_ok() && budget.take(found.len()) {
            copy_file(&from, &to, &found)
        } else if let Some(entries) = is_worth_copying.then(|| budget.list(&from)).flatten() {
            pending.extend(entries.iter().filter_map(|entry| Some((entry.clone(), to.join(entry.file_name()?)))));
            folders.push((to.clone(), found));
            fs::create_dir(&to)
        } else {
            is_complete = false;
            symlink(&from, &to)
        };
        made.map_err(explain(format!("copying {}", from.display())))?;
    }
    for (folder, found) in folders.iter().rev() {
        copy_times(folder, found).and_then(|()| fs::set_permissions(folder, found.permissions()))?;
    }
    Ok(is_complete)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_fits_is_copied_with_its_time_and_the_rest_is_linked() {
        let folder = tempfile::tempdir().expect("a folder");
        let (from, to) = (folder.path().join("from"), folder.path().join("to"));
        fs::create_dir_all(from.join("data")).expect("a folder");
        for (name, size) in [("small", 10), ("data/large", 100), ("data/small", 10)] {
            fs::write(from.join(name), vec![0; size]).expect("a file");
        }
        let budget = &mut Budget { bytes: 50, entries: 10 };
        assert!(!copy_tree(&from, &to, "/nowhere".as_ref(), budget).expect("a copy"));
        let links = ["small", "data", "data/small", "data/large"].map(|name| to.join(name).is_symlink());
        assert_eq!(links, [false, false, false, true]);
        let time = |root: &Path| root.join("small").metadata().and_then(|found| found.modified()).ok();
        assert_eq!(time(&from), time(&to));
    }
}
