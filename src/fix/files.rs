//! Reads the user's files that a run has named, and writes the patch to them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;
use std::time::SystemTime;

use leaktop_patch::{Leak, Sources};
use leaktop_protocol::finding::Finding;
use leaktop_protocol::site::{Line, Place, Site};
use leaktop_view::run::Run;
use tempfile::NamedTempFile;

use crate::error::Error;

/// The folders in which package managers keep libraries.
const INSTALLED: [&str; 4] = ["site-packages", "dist-packages", ".cargo", ".rustup"];

/// The real path of a file of the user's own, or `None` for any other.
fn own_file(name: &str) -> Option<String> {
    let is_installed = |path: &Path| path.iter().any(|part| INSTALLED.iter().any(|folder| part == *folder));
    let path = fs::canonicalize(name).ok().filter(|path| path.is_file())?;
    let is_own = !is_installed(name.as_ref()) && !is_installed(&path);
    path.into_os_string().into_string().ok().filter(|_| is_own)
}

fn own_lines<'a>(lines: impl IntoIterator<Item = &'a Line>) -> Vec<Line> {
    let mut own: Vec<Line> = Vec::new();
    for line in lines.into_iter().filter_map(|line| Some(Line { file: own_file(&line.file)?, line: line.line })) {
        if !own.contains(&line) {
            own.push(line);
        }
    }
    own
}

/// Adds the user's files that a run has named. One that has changed since the runs `began` no longer fits their lines.
pub fn read(sources: &mut Sources, run: &Run, began: SystemTime) -> Result<(), Error> {
    let of_leaks = run.leaks().flat_map(|finding| &finding.sites).filter_map(|place| place.file.as_deref());
    let mut names: Vec<_> =
        run.sites.values().flat_map(|site| &site.stack).map(|line| line.file.as_str()).chain(of_leaks).collect();
    names.sort_unstable();
    names.dedup();
    for path in names.into_iter().filter_map(own_file) {
        if sources.has(&path) {
            continue;
        }
        let bytes = fs::read(&path).map_err(Error::cannot(&format!("read {path}")))?;
        if fs::metadata(&path).and_then(|file| file.modified()).is_ok_and(|it| it > began && it <= SystemTime::now()) {
            return Err(Error::System(format!("{path} has changed while the program ran; run leaktop fix again")));
        }
        sources.add(path, bytes);
    }
    Ok(())
}

/// The lines of some places, and those from which they were called, the nearest first.
pub fn lines_and_callers(run: &Run, places: &[Place]) -> (Vec<Line>, Vec<Line>) {
    let lines: Vec<_> = places.iter().filter_map(Place::user_line).collect();
    let above = |site: &'_ Site| {
        let start = site.stack.iter().position(|line| lines.contains(line)).unwrap_or(usize::MAX);
        Vec::from_iter(site.stack.iter().skip(start).filter(|line| !lines.contains(line)).cloned().enumerate())
    };
    let mut callers: Vec<_> = run.sites.values().flat_map(above).collect();
    callers.sort();
    callers.dedup();
    (own_lines(&lines), own_lines(callers.iter().map(|(_, line)| line)))
}

/// The file at the bottom of the call stacks.
pub fn script(run: &Run) -> Option<String> {
    own_file(&run.sites.values().find_map(|site| site.stack.last())?.file)
}

pub fn leak(run: &Run, finding: &Finding, is_run_to_the_end: bool) -> Leak {
    let (lines, callers) = lines_and_callers(run, &finding.sites);
    let training_lines = own_lines(run.sites.values().filter(|site| site.in_optimizer).flat_map(|site| &site.stack));
    Leak { kind: finding.kind, holder: finding.holder.clone(), lines, callers, training_lines, is_run_to_the_end }
}

/// Writes all the changed files, or none if one is no longer what was read or if there is no room for them.
pub fn write(sources: &Sources) -> Result<(), Error> {
    let refuse = |path: &Path, why: String| {
        Error::System(format!("nothing was written, since {} {why}; the patch is on standard output", path.display()))
    };
    let mut staged = Vec::new();
    for (path, _, edited) in sources.changed() {
        staged
            .push((stage(path, &edited).map_err(|error| refuse(path, format!("cannot be written ({error})")))?, path));
    }
    if let Some((path, ..)) =
        sources.changed().find(|(path, original, _)| fs::read(path).ok().as_deref() != Some(original))
    {
        return Err(refuse(path, "has changed meanwhile".to_owned()));
    }
    staged.into_iter().try_for_each(|(file, path)| {
        file.persist(path).map(drop).map_err(|error| Error::cannot(&format!("replace {}", path.display()))(error.error))
    })
}

/// A complete file beside the old one, with its mode and, where that is allowed, its owner.
fn stage(path: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let old = File::options().append(true).open(path)?.metadata()?;
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(bytes)?;
    let _ = fchown(&file, Some(old.uid()), Some(old.gid()));
    file.as_file().set_permissions(old.permissions())?;
    file.as_file().sync_all().map(|()| file)
}
