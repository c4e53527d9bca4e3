//! Finds out why a Python that a command has started runs torch without us.

use std::ffi::OsStr;
use std::path::Path;
use std::time::{Duration, Instant};

use procfs::process::Process;

use crate::options::SOCKET;
use crate::supervise::processes::{Family, has_pytorch};

const SHORTEST_REST: Duration = Duration::from_millis(250);
const LONGEST_REST: Duration = Duration::from_secs(10);
/// Importing torch and compiling the probe take less than this.
const PATIENCE: Duration = Duration::from_secs(120);

/// Looks at a command's processes for as long as none of them has connected.
pub struct Unreached {
    started: Instant,
    next_look: Instant,
    /// Since when a Python has had torch, and what may keep it from us.
    found: Option<(Instant, String)>,
    is_told: bool,
}

impl Unreached {
    pub fn new() -> Self {
        Self { started: Instant::now(), next_look: Instant::now(), found: None, is_told: false }
    }

    /// Gives the reason once, when it is clear that the Python will not come.
    pub fn look(&mut self, command: u32) -> Option<String> {
        if self.found.is_none() && Instant::now() >= self.next_look {
            self.next_look = Instant::now() + (self.started.elapsed() / 10).clamp(SHORTEST_REST, LONGEST_REST);
            let reason = Family::now().from(command.cast_signed()).filter(has_pytorch).find_map(|it| obstacle(&it));
            self.found = reason.map(|reason| (Instant::now(), reason));
        }
        let (_, reason) = self.found.as_ref().filter(|(since, _)| since.elapsed() >= PATIENCE && !self.is_told)?;
        self.is_told = true;
        Some(reason.clone())
    }

    pub fn reason(&self) -> Option<String> {
        Some(self.found.as_ref()?.1.clone())
    }
}

fn obstacle(process: &Process) -> Option<String> {
    let (words, variables) = (process.cmdline().ok()?, process.environ().ok()?);
    let (python, flags) = (words.first()?, flags(&words[1..]));
    let install =
        format!("and it has no leaktop package of its own. In a leaktop checkout, run: {python} -m pip install .");
    let ours = variables.get(OsStr::new(SOCKET)).and_then(|socket| Path::new(socket).parent());
    let path = variables.get(OsStr::new("PYTHONPATH")).cloned().unwrap_or_default();
    let why = match (flags.chars().find(|flag| "IE".contains(*flag)), ours) {
        (_, None) => {
            format!("something between leaktop and it has cleared the environment. Have that keep {SOCKET}")
        }
        _ if flags.contains('S') => "with -S, Python runs no start-up code. Leave out -S, or use leaktop attach".into(),
        (Some(flag), _) => format!("with -{flag}, Python ignores PYTHONPATH, {install}"),
        (None, Some(ours)) if std::env::split_paths(&path).all(|folder| folder != ours) => {
            format!("the command has replaced PYTHONPATH, {install}")
        }
        _ => return None,
    };
    Some(format!("nothing was watched. {python} (pid {}) imported torch, but could not be reached: {why}", process.pid))
}

/// The letters of the interpreter's own options, which come before the program.
fn flags(words: &[String]) -> String {
    let (mut flags, mut words) = (String::new(), words.iter());
    while let Some(letters) = words.next().and_then(|word| word.strip_prefix('-')) {
        let (plain, rest) = letters.split_at(letters.find(['c', 'm', 'W', 'X', '-']).unwrap_or(letters.len()));
        flags += plain;
        match rest {
            "W" | "X" => drop(words.next()),
            _ if rest.starts_with(['c', 'm']) => break,
            _ => {}
        }
    }
    flags
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_interpreters_own_options_count() {
        for (line, expected) in [("-uI a.py -S", "uI"), ("-W ignore -Em a -S", "E"), ("-WIgnore -X dev -S -c -I", "S")]
        {
            assert_eq!(flags(&Vec::from_iter(line.split(' ').map(str::to_owned))), expected, "{line}");
        }
    }
}
