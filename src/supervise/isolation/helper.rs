//! The process that sets a view up around itself, and then becomes the program.
//!
//! It is a process of its own because only one with a single thread may enter a user namespace.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use clap::{Parser, ValueEnum};

use super::scratch::MARKER;
use super::{explain, landlock, overlay, under};
use crate::stderr::{say, write_to};

/// The first argument of leaktop when it is started as the helper.
pub const HELPER_FLAG: &str = "--enter-private-view";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Method {
    /// Every file system is copied on write, in a mount namespace.
    Overlay,
    /// The working folder is copied, and Landlock makes the rest read-only.
    Copy,
}

#[derive(Parser)]
pub struct Request {
    method: Method,
    /// The view's own folder, inside the scratch folder.
    pub folder: PathBuf,
    #[arg(long)]
    pub shared: Vec<PathBuf>,
    /// Pairs of a file, and of the one whose contents it is to have in the view.
    #[arg(long, num_args = 2)]
    replace: Vec<PathBuf>,
    /// The program and its arguments. With none, the helper only tries whether the method works.
    #[arg(last = true)]
    pub words: Vec<OsString>,
}

impl Request {
    pub fn is_trial(&self) -> bool {
        self.words.is_empty()
    }

    /// The folder that holds all views.
    pub fn scratch(&self) -> &Path {
        self.folder.parent().unwrap_or(&self.folder)
    }
}

/// The arguments that make leaktop the helper.
pub fn arguments(
    method: Method,
    folder: &Path,
    shared: &[PathBuf],
    replacements: &[[PathBuf; 2]],
    words: &[OsString],
) -> Vec<OsString> {
    let method = if method == Method::Overlay { "overlay" } else { "copy" };
    let mut arguments = vec![HELPER_FLAG.into(), method.into(), folder.into()];
    arguments.extend(shared.iter().flat_map(|folder| ["--shared".into(), folder.into()]));
    arguments
        .extend(replacements.iter().flat_map(|[file, contents]| ["--replace".into(), file.into(), contents.into()]));
    arguments.extend(["--".into()].into_iter().chain(words.iter().cloned()));
    arguments
}

/// `args` start with [`HELPER_FLAG`]. It returns an exit code only after a trial or a failure.
pub fn run_helper(args: &[OsString]) -> i32 {
    let request = Request::parse_from(args);
    match enter(&request) {
        Ok(None) => return 0,
        Ok(Some(mut command)) => {
            let error = command.env(MARKER, request.scratch()).exec();
            say(format!("error: cannot run {}: {error}", command.get_program().display()));
        }
        Err(error) if request.is_trial() => write_to(io::stderr(), format!("{error}\n").as_bytes()),
        Err(error) => say(format!("error: the program was not started, since its files cannot be isolated: {error}")),
    }
    1
}

/// Gives the command to run in the view, unless this is a trial.
fn enter(request: &Request) -> io::Result<Option<Command>> {
    let working_folder = env::current_dir().map_err(explain("the working folder"))?;
    fs::create_dir(&request.folder).map_err(explain(request.folder.display()))?;
    let (words, variables) = match request.method {
        Method::Overlay => overlay::enter(request, &working_folder).map(|()| (request.words.clone(), Vec::new()))?,
        Method::Copy => landlock::enter(request, &working_folder)?,
    };
    for pair in request.replace.chunks_exact(2) {
        // A file that was not copied is a link to the real one, and Landlock then refuses the write.
        let prefix = (request.method == Method::Copy).then(|| landlock::path_prefix(&request.folder));
        let file = prefix.map_or(pair[0].clone(), |prefix| under(&prefix, &pair[0]));
        fs::read(&pair[1]).and_then(|contents| fs::write(file, contents)).map_err(explain(pair[0].display()))?;
    }
    Ok(words.split_first().map(|(program, args)| {
        let mut command = Command::new(program);
        command.args(args).envs(variables);
        command
    }))
}
