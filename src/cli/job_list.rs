//! `leaktop attach` with no PID: the user's jobs, and the choice of one.

use std::io::{self, IsTerminal};

use leaktop_protocol::text::{UNKNOWN, bytes, duration, printable};
use procfs::process::Process;
use procfs::{Current, Uptime, WithCurrentSystemInfo};
use rustix::termios::tcgetwinsize;

use crate::error::Error;
use crate::stderr::{say, write_to};
use crate::supervise::processes::Family;
use crate::transport::attach::{Jobs, Targets};

/// Lists them. On a terminal, it gives the one that the user picks.
pub fn choose(jobs: &Jobs, may_ask: bool) -> Result<Option<i32>, Error> {
    let jobs = jobs.all();
    if jobs.is_empty() {
        say("you have no job on this machine that leaktop watches, and no Python that has imported torch");
        return Ok(None);
    }
    let width = tcgetwinsize(io::stdout()).ok().map(|size| size.ws_col.into()).filter(|&width| width > 0);
    let family = Family::now();
    let rows = jobs.iter().enumerate().map(|(index, (&pid, targets))| row(index + 1, pid, targets, &family));
    for [number, pid, state, memory, age, command] in [HEADINGS.map(str::to_owned)].into_iter().chain(rows) {
        let line = format!("{number:>2} {pid:>8}  {state:<14} {memory:>9} {age:>8}  {}", printable(&command));
        write_to(io::stdout(), (line.chars().take(width.unwrap_or(usize::MAX)).collect::<String>() + "\n").as_bytes());
    }
    if !(may_ask && io::stdin().is_terminal() && io::stdout().is_terminal()) {
        return Ok(None);
    }
    loop {
        write_to(io::stdout(), b"Attach to which? Type its number, or nothing to quit: ");
        let mut answer = String::new();
        io::stdin().read_line(&mut answer).map_err(Error::cannot("read the answer"))?;
        let is_meant =
            |&(number, pid): &(i32, &i32)| answer.trim().parse().is_ok_and(|it| [number, *pid].contains(&it));
        match (1..).zip(jobs.keys()).find(is_meant) {
            None if !answer.trim().is_empty() => {}
            chosen => return Ok(chosen.map(|(_, &pid)| pid)),
        }
    }
}

const HEADINGS: [&str; 6] = ["#", "PID", "STATE", "RSS", "AGE", "COMMAND"];

fn row(number: usize, pid: i32, targets: &Targets, family: &Family) -> [String; 6] {
    let state = match (targets.plain.len(), targets.watched.len()) {
        (0, _) => "watched".to_owned(),
        (1, 0) => "plain".to_owned(),
        (plain, watched) => format!("{} processes", plain + watched),
    };
    let largest = family.from(pid).filter_map(|process| Some(process.stat().ok()?.rss_bytes().get())).max();
    let process = Process::new(pid).ok();
    let age = process.as_ref().and_then(|process| {
        Some(Uptime::current().ok()?.uptime - process.stat().ok()?.starttime as f64 / procfs::ticks_per_second() as f64)
    });
    let words = process.and_then(|process| process.cmdline().ok()).unwrap_or_default();
    let short =
        words.iter().map(|word| if word.starts_with('/') { word.rsplit('/').next().unwrap_or(word) } else { word });
    let [memory, age] = [largest.map(bytes), age.map(duration)].map(|text| text.unwrap_or(UNKNOWN.to_owned()));
    [number.to_string(), pid.to_string(), state, memory, age, short.collect::<Vec<_>>().join(" ")]
}
