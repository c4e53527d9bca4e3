//! Runs the real binaries, each test in a folder of its own, and waits for what they do rather than sleeping.

mod terminal;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;
use tempfile::TempDir;
pub use terminal::{BOTH_WAYS, CTRL_C, CTRL_Z, Terminal};

pub const LEAKTOP: &str = env!("CARGO_BIN_EXE_leaktop");
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// Only a test that is going to fail waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

pub fn example(name: &str) -> PathBuf {
    let path = Path::new(LEAKTOP).with_file_name("examples").join(name);
    assert!(path.exists(), "{} is missing; run `cargo build --examples`, or all of `cargo test`", path.display());
    path
}

/// Gives the first thing that `look` finds.
#[track_caller]
pub fn wait_for<T>(mut look: impl FnMut() -> Option<T>, failure: impl FnOnce() -> String) -> T {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        if let Some(found) = look() {
            return found;
        }
        thread::sleep(Duration::from_millis(20));
    }
    panic!("waited in vain: {}", failure());
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
}

pub fn signal_group(pid: u32, signal: Signal) {
    kill_process_group(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
}

pub fn children(pid: u32) -> Vec<u32> {
    let parent = |child: u32| {
        let stat = fs::read_to_string(format!("/proc/{child}/stat")).ok()?;
        stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()
    };
    let all = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    all.filter(|&child| parent(child) == Some(pid)).collect()
}

/// The letter by which `ps` gives a process's state, unless it has died.
pub fn state(pid: u32) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next().filter(|&state| state != 'Z')
}

#[track_caller]
pub fn wait_for_death(pid: u32) {
    wait_for(|| state(pid).is_none().then_some(()), || format!("process {pid} lives on"));
}

/// A folder for one test's files and processes.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A shell's command line, in which `leaktop`, the examples and `with-gpu` are on the path.
    /// Its last command replaces the shell, so that it gets the signals.
    pub fn command(&self, line: &str) -> Command {
        let folders = [Path::new(LEAKTOP), &example("subject"), &Path::new(ROOT).join("tests/support/gpu-stand-in/_")]
            .map(|file| file.parent().unwrap().to_owned());
        let path = env::join_paths(folders.into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap()))).unwrap();
        // A shell cannot undo that its caller ignores a signal, as `nohup` and `&` do.
        let mut command = Command::new("env");
        command
            .args(["--default-signal", "bash", "-c", line])
            .current_dir(self.0.path())
            .env("PATH", path)
            .env("TMPDIR", self.0.path());
        let is_ours = |name: &OsStr| name.to_string_lossy().starts_with("LEAKTOP_");
        for name in env::vars_os().map(|(name, _)| name).filter(|name| is_ours(name)) {
            command.env_remove(name);
        }
        command.env("LEAKTOP_RUNTIME_DIR", self.path("sockets")).env("LEAKTOP_CACHE", self.path("cache"));
        // Tests run side by side, and libtorch's threads spin while they wait for a core.
        command.env("OMP_NUM_THREADS", "1");
        // Unless a test asks for the stand-in, it runs on the CPU whatever the machine has.
        command.env_remove("RANK").envs((!line.contains("with-gpu")).then_some(("CUDA_VISIBLE_DEVICES", "")));
        command
    }

    pub fn start(&self, line: &str) -> Running {
        let [stdout, stderr] =
            [(); 2].map(|()| tempfile::NamedTempFile::new_in(self.0.path()).unwrap().keep().unwrap());
        let mut command = self.command(line);
        let child = command.stdin(Stdio::null()).stdout(stdout.0).stderr(stderr.0).process_group(0).spawn().unwrap();
        Running { child, stdout: stdout.1, stderr: stderr.1 }
    }

    pub fn run(&self, line: &str) -> Finished {
        self.start(line).finish()
    }

    pub fn terminal(&self, line: &str) -> Terminal {
        Terminal::start(&self.command(line))
    }

    pub fn touch(&self, name: &str) {
        File::create(self.path(name)).unwrap();
    }

    /// Waits for the file to hold exactly this.
    #[track_caller]
    pub fn holds(&self, name: &str, text: &str) {
        let failure = || format!("{name} holds {:?}, not {text:?}", read(&self.path(name)));
        wait_for(|| (read(&self.path(name)) == text).then_some(()), failure);
    }

    /// Writes an executable shell script.
    pub fn script(&self, name: &str, code: &str) {
        // A file that this process had open for writing could be busy in another test's fork.
        fs::write(self.path("script.txt"), format!("#!/bin/sh\n{code}\n")).unwrap();
        self.run(&format!("install -m 755 script.txt {name}")).has_code(0);
    }

    /// Waits for the file to have something in it.
    #[track_caller]
    pub fn text(&self, name: &str) -> String {
        wait_for(|| Some(read(&self.path(name))).filter(|text| !text.is_empty()), || format!("no file {name}"))
    }

    #[track_caller]
    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.text(name)).unwrap()
    }

    /// The whole lines of a recording so far that have this event.
    pub fn events(&self, name: &str, event: &str) -> Vec<Value> {
        let text = read(&self.path(name));
        let lines = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.filter(|line| line["event"] == event).collect()
    }

    /// Waits until a recording has a sample that `is_wanted`.
    #[track_caller]
    pub fn sample(&self, name: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
        wait_for(|| self.events(name, "sample").into_iter().rfind(&is_wanted), || format!("no such sample in {name}"))
    }

    /// Waits until this many processes are in a recording, and gives their ids.
    #[track_caller]
    pub fn pids(&self, name: &str, count: usize) -> Vec<u32> {
        let starts = || Some(self.events(name, "start")).filter(|starts| starts.len() >= count);
        let starts = wait_for(starts, || format!("fewer than {count} processes in {name}"));
        starts.iter().map(|start| start["pid"].as_u64().unwrap() as u32).collect()
    }

    /// Asserts that replaying a recording gives this report again.
    #[track_caller]
    pub fn assert_replays(&self, recording: &str, report: &str) {
        self.run(&format!("leaktop replay {recording} --report replayed-{report}")).has_code(0);
        assert_eq!(self.text(&format!("replayed-{report}")), self.text(report));
    }
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// A command with no terminal. Dropping it kills its group.
pub struct Running {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits for text on either stream.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        let said = || read(&self.stdout) + &read(&self.stderr);
        wait_for(|| said().contains(text).then_some(()), || format!("no {text:?} in:\n{}", said()));
        self
    }

    #[track_caller]
    pub fn finish(&mut self) -> Finished {
        let status = wait_for(|| self.child.try_wait().unwrap(), || format!("no exit:\n{}", read(&self.stderr)));
        let code = status.code().or(status.signal().map(|signal| -signal)).unwrap();
        Finished { code, stdout: fs::read(&self.stdout).unwrap(), stderr: read(&self.stderr) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
    }
}

pub struct Finished {
    /// Negative for a signal.
    pub code: i32,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn has_code(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}", self.stderr);
        self
    }

    /// Asserts that stderr has this text.
    #[track_caller]
    pub fn logs(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in:\n{}", self.stderr);
        self
    }

    /// Asserts that stdout has this text.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        let stdout = String::from_utf8_lossy(&self.stdout);
        assert!(stdout.contains(text), "no {text:?} in:\n{stdout}");
        self
    }
}
