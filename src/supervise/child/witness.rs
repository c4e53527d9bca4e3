//! Tells whether a signal that reached the viewer has reached the child too.
//!
//! A signal does not say whether it was sent to one process, to a group, or to each process of a cgroup, as Slurm does.
//! So a small shell stands where the child stands, and reports the signals that it gets.

use std::ffi::c_int;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use flume::Receiver;

use crate::threads::spawn;

/// Prints each signal's number, and an empty line when it is ready and for each line that it reads. A trap ends `read`
/// as the end of its input does, and `t` tells the two apart.
const SCRIPT: &str =
    r#"for s in $SIGNALS; do trap "echo $s; t=1" $s; done; echo; while t=; read -r _ && echo || [ "$t" ]; do :; done"#;
/// A witness that has been stopped is not waited for any longer.
const PATIENCE: Duration = Duration::from_secs(2);
/// A report that no signal of the viewer's has matched in this time was of one that the viewer did not get.
const REPORT_LIFE: Duration = Duration::from_secs(2);

pub struct Witness {
    shell: Child,
    /// Its lines: a signal, or `None` for an empty one.
    lines: Receiver<(Option<c_int>, Instant)>,
    /// The empty lines that it has yet to print.
    unanswered: usize,
    reports: Vec<(c_int, Instant)>,
}

impl Witness {
    /// `None` where there is no shell. The calling thread must not block the signals.
    pub fn start(signals: &[c_int], child: &Command, has_own_group: bool) -> Option<Self> {
        let mut shell = Command::new("/bin/sh");
        // Its command line has the child's words and no others, so that `pkill -f` takes both or neither.
        shell.args(["-c", "eval \"$W\""]).arg(child.get_program()).args(child.get_args());
        shell.env_clear().env("W", SCRIPT).current_dir("/");
        shell.env("SIGNALS", signals.iter().map(c_int::to_string).collect::<Vec<_>>().join(" "));
        shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        if has_own_group {
            shell.process_group(0);
        }
        let (sender, lines) = flume::unbounded();
        let mut witness = Self { shell: shell.spawn().ok()?, lines, unanswered: 1, reports: Vec::new() };
        let printed = BufReader::new(witness.shell.stdout.take()?).lines().map_while(Result::ok);
        spawn("witness", move || printed.for_each(|line| _ = sender.send((line.parse().ok(), Instant::now())))).ok()?;
        witness.await_answers();
        Some(witness)
    }

    fn await_answers(&mut self) {
        let deadline = Instant::now() + PATIENCE;
        while self.unanswered > 0 {
            match self.lines.recv_deadline(deadline) {
                Ok((Some(signal), at)) => self.reports.push((signal, at)),
                Ok((None, _)) => self.unanswered -= 1,
                Err(_) => return,
            }
        }
    }

    /// Whether it too got a signal that the viewer got `count` times, first at `arrived`.
    pub fn has_got(&mut self, signal: c_int, count: usize, arrived: Instant) -> bool {
        // A shell runs its traps between commands, so by its second answer it has reported all that came before.
        if self.shell.stdin.as_mut().is_some_and(|stdin| stdin.write_all(b"\n\n").is_ok()) {
            self.unanswered += 2;
            self.await_answers();
        }
        self.reports.retain(|(_, at)| arrived.saturating_duration_since(*at) < REPORT_LIFE);
        self.reports.extract_if(.., |(reported, _)| *reported == signal).take(count).count() > 0
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.shell.kill().and_then(|()| self.shell.wait());
    }
}
