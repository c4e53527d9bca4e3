//! Turns the words of a command line into a process to start.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use which::which;

use crate::error::Error;
use crate::options::variable;

/// The code with which [`python_module`] exits if the package is missing.
const NO_PACKAGE: i32 = 97;

/// What to run.
#[derive(Clone, Debug)]
pub struct Program {
    /// For the screen and the report.
    pub title: String,
    pub executable: OsString,
    pub args: Vec<OsString>,
    /// Whether `executable` is the Python that we chose.
    is_script: bool,
}

/// The Python that the user would run.
pub fn find_python() -> Result<PathBuf, Error> {
    let found = match variable("LEAKTOP_PYTHON") {
        // A path stays as the user wrote it, for the messages that quote it.
        Some(chosen) if chosen.as_encoded_bytes().contains(&b'/') => which(&chosen).map(|_| chosen.into()),
        Some(chosen) => which(chosen),
        None => which("python").or_else(|_| which("python3")),
    };
    let cure = "activate the environment that has torch, or set LEAKTOP_PYTHON to its python";
    found.map_err(|_| Error::Setting(format!("found no Python; {cure}")))
}

/// Runs a module of our package, and gives its output unless it failed. Progress and errors go to stderr.
pub fn python_module(python: &Path, module: &str, args: &[OsString]) -> Result<(bool, String), Error> {
    // The current folder comes off the path, since it may hold anything named leaktop or torch.
    let code = format!(
        "import sys\nsys.path[:] = filter(None, sys.path)\nimport importlib.util as u, runpy\n\
         if not getattr(u.find_spec('leaktop'), 'origin', None): sys.exit({NO_PACKAGE})\n\
         runpy.run_module('leaktop.{module}', run_name='__main__', alter_sys=True)"
    );
    let shown = python.display();
    let output =
        Command::new(python).args(["-c", &code]).args(args).stdin(Stdio::null()).stderr(Stdio::inherit()).output();
    let output = output.map_err(Error::cannot(&format!("run {shown}")))?;
    if output.status.code() == Some(NO_PACKAGE) {
        let cure = format!("in a leaktop checkout, run: {shown} -m pip install .");
        return Err(Error::System(format!("{shown} has no leaktop package, which Python scripts need; {cure}")));
    }
    Ok((output.status.success(), String::from_utf8_lossy(&output.stdout).into_owned()))
}

impl Program {
    /// `words` are a module, a script or a command, and then its arguments.
    pub fn resolve(
        words: &[OsString],
        is_module: bool,
        python: impl FnOnce() -> Result<PathBuf, Error>,
    ) -> Result<Self, Error> {
        let Some((first, rest)) = words.split_first() else {
            return Err(Error::Setting("nothing to run; name a script, or a command after --".to_owned()));
        };
        let path = Path::new(first);
        let name = |word: &OsStr| Path::new(word).file_name().unwrap_or(word).to_string_lossy().into_owned();
        let is_python = |word: &OsStr| Path::new(word).extension().is_some_and(|extension| extension == "py");
        if !is_module && !is_python(first) && which(first).is_ok() {
            let script = rest.iter().find(|word| is_python(word)).map(|script| format!(" {}", name(script)));
            let title = name(first) + &script.unwrap_or_default();
            return Ok(Self::new(title, first.into(), rest.to_vec()));
        }
        if !is_module && !path.exists() {
            let kind = if is_python(first) { "script" } else { "script or command" };
            return Err(Error::Setting(format!("there is no {kind} called {}", path.display())));
        }
        let args = is_module.then(|| "-m".into()).into_iter().chain(words.iter().cloned()).collect();
        Ok(Self::script(name(first), python()?, args))
    }

    pub fn new(title: String, executable: PathBuf, args: Vec<OsString>) -> Self {
        Self { title, executable: executable.into(), args, is_script: false }
    }

    pub fn script(title: String, python: PathBuf, args: Vec<OsString>) -> Self {
        Self { is_script: true, ..Self::new(title, python, args) }
    }

    /// Checks torch and builds the shim for a script, while the terminal can still show the progress.
    pub fn prepare(&self) -> Result<(), Error> {
        if self.is_script && !python_module(Path::new(&self.executable), "prepare", &[])?.0 {
            return Err(Error::System(format!("{} was not started; `leaktop doctor` checks the set-up", self.title)));
        }
        Ok(())
    }
}
