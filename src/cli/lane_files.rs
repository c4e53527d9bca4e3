//! Keeps the lanes of `compare` from the user's files, or gets the user's leave to run without that.

use std::fs;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use super::install::Host;
use crate::error::Error;
use crate::options::{LANE, Showing, variable};
use crate::stderr::{say, write_to};
use crate::supervise::child::{Program, Workspace};
use crate::supervise::isolation::Isolation;

/// A way to make private views, or why the system has none.
pub fn find_isolation(workspace: &Workspace, host: &Host) -> Result<Result<Isolation, String>, Error> {
    // Each run would otherwise compile the shim, and then throw it away.
    let shims = shim_cache().filter(|folder| fs::create_dir_all(folder).is_ok());
    let shared: Vec<_> = shims.into_iter().chain([workspace.path().to_owned()]).collect();
    Ok(Isolation::find(&host.leaktop()?, &shared))
}

/// Gives `None` if the system offers no isolation and the user has agreed to run in place.
pub fn isolate(
    program: &Program,
    workspace: &Workspace,
    showing: &Showing,
    host: &Host,
) -> Result<Option<Isolation>, Error> {
    let why = match find_isolation(workspace, host)? {
        Ok(isolation) => return Ok(Some(isolation)),
        Err(why) => why,
    };
    let danger = format!(
        "this system cannot isolate the compared runs from your files ({why}), so each run of {} would read and \
         overwrite the same checkpoints and logs",
        program.title
    );
    if !(showing.has_terminal() && io::stdin().is_terminal()) {
        return Err(Error::Setting(format!("{danger}; pass --in-place to run them all the same")));
    }
    say(danger);
    write_to(io::stderr(), b"Run them on your real files, as --in-place does? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).map_err(Error::cannot("read the answer"))?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(None),
        _ => Err(Error::Setting("nothing was started".to_owned())),
    }
}

/// What the user must know of how the lanes treat their files, if anything.
pub fn warning(isolation: Option<&Isolation>, program: &Program, lanes: usize) -> Option<String> {
    match isolation {
        None => Some(format!(
            "{} runs {lanes} times on your real files; {LANE} tells each run which one it is",
            program.title
        )),
        Some(isolation) => isolation.is_read_only_elsewhere().then(|| {
            "each run works in a copy of this folder, and can write only there and in TMPDIR; --in-place removes that \
             restriction"
                .to_owned()
        }),
    }
}

/// Where the Python package keeps its compiled shims; see `cached_path` there.
fn shim_cache() -> Option<PathBuf> {
    let caches = variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let cache = variable("LEAKTOP_CACHE").map(PathBuf::from).or_else(|| Some(caches?.join("leaktop")))?;
    std::path::absolute(Path::new(&cache).join("shims")).ok()
}
