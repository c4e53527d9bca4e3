//! Turns the words of a command line into a process to start.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::Error;
use crate::options::variable;

/// The address of a Unix socket holds about a hundred bytes.
const LONGEST_FOLDER: usize = 70;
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

fn is_executable(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}

fn which(name: &OsStr) -> Option<PathBuf> {
    if name.as_encoded_bytes().contains(&b'/') {
        return Some(PathBuf::from(name)).filter(|path| is_executable(path));
    }
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| is_executable(path))
}

/// The Python that the user would run.
pub fn find_python() -> Result<PathBuf, Error> {
    let found = match variable("LEAKTOP_PYTHON") {
        Some(chosen) => which(&chosen),
        None => which("python".as_ref()).or_else(|| which("python3".as_ref())),
    };
    let cure = "activate the environment that has torch, or set LEAKTOP_PYTHON to its python";
    found.ok_or_else(|| Error::Setting(format!("found no Python; {cure}")))
}

/// Runs a module of our package, and gives its output unless it failed. Progress and errors go to stderr.
pub fn python_module(python: &Path, module: &str) -> Result<(bool, String), Error> {
    // The current folder comes off the path, since it may hold anything named leaktop or torch.
    let code = format!(
        "import sys\nsys.path[:] = filter(None, sys.path)\nimport importlib.util as u, runpy\n\
         if not getattr(u.find_spec('leaktop'), 'origin', None): sys.exit({NO_PACKAGE})\n\
         runpy.run_module('leaktop.{module}', run_name='__main__', alter_sys=True)"
    );
    let shown = python.display();
    let output = Command::new(python).args(["-c", &code]).stdin(Stdio::null()).stderr(Stdio::inherit()).output();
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
        if !is_module && !is_python(first) && which(first).is_some() {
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
        if self.is_script && !python_module(Path::new(&self.executable), "_shim")?.0 {
            return Err(Error::System(format!("{} was not started; `leaktop doctor` checks the set-up", self.title)));
        }
        Ok(())
    }
}

/// A folder that only the user can enter, for the sockets and for the hook that attaches to Python.
pub struct Workspace(TempDir);

impl Workspace {
    pub fn create() -> Result<Self, Error> {
        let create = |parent: &Path| -> io::Result<Self> {
            let private = Permissions::from_mode(0o700);
            let folder = tempfile::Builder::new().prefix("leaktop-").permissions(private).tempdir_in(parent)?;
            fs::write(folder.path().join("sitecustomize.py"), include_str!("../sitecustomize.py"))?;
            Ok(Self(folder))
        };
        let preferred = Some(env::temp_dir()).filter(|folder| folder.as_os_str().len() <= LONGEST_FOLDER);
        let created = preferred.and_then(|folder| create(&folder).ok()).map_or_else(|| create("/tmp".as_ref()), Ok);
        created.map_err(Error::cannot("make a temporary folder (TMPDIR chooses where)"))
    }

    pub fn socket(&self, job: usize) -> PathBuf {
        self.0.path().join(format!("{job}.sock"))
    }

    /// The command for a program, in which any Python attaches once it has imported torch.
    pub fn command(&self, program: &Program) -> Command {
        let mut path = self.0.path().as_os_str().to_owned();
        path.extend(variable("PYTHONPATH").iter().flat_map(|rest| [OsStr::new(":"), rest]));
        let mut command = Command::new(&program.executable);
        command.args(&program.args).env("PYTHONPATH", path);
        command
    }
}
