//! Private views of the files. A program that runs in one reads the user's files and changes none of them.
//!
//! The viewer only chooses a method and owns the scratch folder. Each view is set up by a helper, which is leaktop
//! started again, and which then becomes the program.

mod copies;
mod helper;
mod landlock;
mod mounts;
mod overlay;
mod scratch;
mod survey;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use walkdir::WalkDir;

use self::helper::Method;
pub use self::helper::{HELPER_FLAG, run_helper};
use self::scratch::Scratch;
use crate::supervise::child::Program;

/// The link in a view's folder to where the writes to the working folder go.
const WORKING_LINK: &str = "working";

/// Makes views. What they have written is removed once this is dropped and their last process has ended.
pub struct Isolation {
    /// The command that starts leaktop again.
    leaktop: Program,
    method: Method,
    scratch: Scratch,
    shared: Vec<PathBuf>,
    views: usize,
}

/// One view, for one run of one program.
pub struct View {
    /// Starts the program inside the view, under the same process id.
    pub program: Program,
    /// What the program sees in front of the real path of its working folder, if it works in a copy.
    pub path_prefix: Option<PathBuf>,
}

impl Isolation {
    /// Finds by trial a method that this system allows, or else says why it allows none.
    ///
    /// The `shared` folders are the real ones in every view.
    pub fn find(leaktop: &Program, shared: &[PathBuf]) -> Result<Self, String> {
        let mut reasons = Vec::new();
        for method in [Method::Overlay, Method::Copy] {
            let mut first_reason = None;
            for parent in scratch::parents() {
                let tried = Scratch::create(&parent).map_err(explain(parent.display())).and_then(|scratch| {
                    let mut isolation =
                        Self { leaktop: leaktop.clone(), method, scratch, shared: shared.to_vec(), views: 0 };
                    isolation.try_out().map(|()| isolation)
                });
                match tried {
                    Ok(isolation) => return Ok(isolation),
                    Err(reason) => first_reason = first_reason.or(Some(reason)),
                }
            }
            reasons.extend(first_reason.map(|reason| reason.to_string()));
        }
        Err(reasons.join("; "))
    }

    fn try_out(&mut self) -> io::Result<()> {
        let Program { executable, args, .. } = self.helper(&[], &[]);
        let output = Command::new(executable).args(args).stdin(Stdio::null()).output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        let reason = said.lines().last().map_or_else(|| output.status.to_string(), str::to_owned);
        if output.status.success() { Ok(()) } else { Err(io::Error::other(reason)) }
    }

    /// A new view, with the files as they are on disk and with nothing that other views have written.
    pub fn view(&mut self, program: &Program) -> View {
        self.view_with(program, &[])
    }

    /// The same, where the first file of each pair has the contents of the second, which is in a shared folder.
    pub fn view_with(&mut self, program: &Program, replacements: &[[PathBuf; 2]]) -> View {
        let words: Vec<_> = [&program.executable].into_iter().chain(&program.args).cloned().collect();
        let mut helper = self.helper(replacements, &words);
        helper.title.clone_from(&program.title);
        let path_prefix = (self.method == Method::Copy).then(|| landlock::path_prefix(&self.latest_folder()));
        View { program: helper, path_prefix }
    }

    /// Whether a program can write only in its working folder and in `TMPDIR`, and is refused elsewhere.
    pub fn is_read_only_elsewhere(&self) -> bool {
        self.method == Method::Copy
    }

    /// A folder that has what the program of the latest view has written in its working folder.
    pub fn latest_working_folder(&self) -> PathBuf {
        self.latest_folder().join(WORKING_LINK)
    }

    /// Gives back the room that the latest view's files take. Its program must have ended.
    pub fn empty_latest(&self) {
        // No link is followed, and the view's mounts do not exist outside it, so none of these files is the user's.
        let entries = WalkDir::new(self.latest_folder()).same_file_system(true).into_iter().flatten();
        entries.filter(|entry| entry.file_type().is_file()).for_each(|entry| _ = fs::remove_file(entry.path()));
    }

    fn latest_folder(&self) -> PathBuf {
        self.scratch.path().join(self.views.to_string())
    }

    fn helper(&mut self, replacements: &[[PathBuf; 2]], words: &[OsString]) -> Program {
        self.views += 1;
        let mut helper = self.leaktop.clone();
        helper.args.extend(helper::arguments(self.method, &self.latest_folder(), &self.shared, replacements, words));
        helper
    }
}

/// Points that link at `target`, in the place of any earlier one.
fn link_working_folder(view_folder: &Path, target: &Path) -> io::Result<()> {
    let link = view_folder.join(WORKING_LINK);
    let _ = fs::remove_file(&link);
    std::os::unix::fs::symlink(target, link)
}

/// For `map_err`: says what the error is about.
fn explain<E: Into<io::Error>>(subject: impl std::fmt::Display) -> impl Fn(E) -> io::Error {
    move |error| {
        let error = error.into();
        io::Error::new(error.kind(), format!("{subject}: {error}"))
    }
}

/// Where the absolute `path` is in a tree that starts at `root`.
fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}
