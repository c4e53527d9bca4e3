//! Finds what overlayfs would fail to copy up inside a user namespace.
//!
//! Such a namespace knows only the user's own id and first group. Overlayfs refuses to copy up a file or folder that has
//! any other owner or group, and so refuses every write beneath it: in `/scratch/users/me`, say, or in a team's folder.
//! It does not mind if the copy is in the upper layer already, so the view puts it there beforehand.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use rustix::fs::{Access, access};
use rustix::process::{getegid, geteuid};

use super::mounts::Mounts;

/// The entries that are looked at beneath the paths that the program names, and again beneath the root.
const MOST_ENTRIES: usize = 20_000;
/// The entries that are looked at in one folder, so that a data set does not take them all.
const MOST_IN_FOLDER: usize = 2_000;
/// Nobody keeps their work here.
const SYSTEM_FOLDERS: [&str; 6] = ["/proc", "/sys", "/usr", "/etc", "/snap", "/boot"];

/// The working folder, and what exists of each path in the program's words and variables.
///
/// Looking them up also makes an automounter mount them, which it cannot do once the view is set up.
pub fn named_paths(words: &[OsString], working_folder: &Path) -> Vec<PathBuf> {
    let texts: Vec<_> = words.iter().cloned().chain(env::vars_os().map(|(_, value)| value)).collect();
    let pieces = texts.iter().flat_map(|text| text.as_bytes().split(|byte| b"=:, ".contains(byte)));
    let whole = texts.iter().map(|text| text.as_bytes());
    let paths = whole.chain(pieces).filter(|text| text.contains(&b'/')).map(|text| Path::new(OsStr::from_bytes(text)));
    let existing = paths.filter_map(|path| path.ancestors().find_map(|path| path.join(".").canonicalize().ok()));
    let others: BTreeSet<_> = existing.filter(|path| path != working_folder && path.parent().is_some()).collect();
    [working_folder.to_owned()].into_iter().chain(others).collect()
}

/// The files and folders that the user may write to, and that have a foreign owner or group or lie directly in a folder
/// that has. The nearest to the `named` paths come first. Call it before entering the namespace, which hides owners.
pub fn blocked_paths(named: &[PathBuf], mounts: &Mounts) -> Vec<PathBuf> {
    let mut blocked = named.to_vec();
    search(named, true, mounts, &mut blocked);
    search(&["/".into()], false, mounts, &mut blocked);
    blocked
}

/// Only a `thorough` search looks at files, and into the user's own folders.
fn search(starts: &[PathBuf], thorough: bool, mounts: &Mounts, blocked: &mut Vec<PathBuf>) {
    let is_foreign = |found: &fs::Metadata| (found.uid(), found.gid()) != (geteuid().as_raw(), getegid().as_raw());
    let (mut pending, mut left) = (VecDeque::from(starts.to_vec()), MOST_ENTRIES);
    while let Some(folder) = pending.pop_front().filter(|_| left > 0) {
        if SYSTEM_FOLDERS.iter().any(|system| folder.starts_with(system)) {
            continue;
        }
        // Reading an automounter's folders would mount every one of them.
        if mounts.kind_at(&folder) == Some("autofs") {
            pending.extend(mounts.inside(&folder).into_iter().map(Path::to_owned));
            continue;
        }
        let is_in_foreign = fs::metadata(&folder).is_ok_and(|found| is_foreign(&found));
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten().take(MOST_IN_FOLDER.min(left)) {
            left -= 1;
            let is_wanted = entry.file_type().is_ok_and(|kind| kind.is_dir() || (thorough && kind.is_file()));
            let Some(Ok(found)) = is_wanted.then(|| entry.metadata()) else { continue };
            let is_blocked = is_foreign(&found) || (is_in_foreign && found.is_dir());
            if is_blocked && access(entry.path(), Access::WRITE_OK).is_ok() {
                blocked.push(entry.path());
            }
            if found.is_dir() && (thorough || is_foreign(&found)) {
                pending.push_back(entry.path());
            }
        }
    }
}
