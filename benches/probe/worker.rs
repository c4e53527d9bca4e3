//! A job in a process of its own, which runs a round whenever it is asked to and answers with a number.

use std::env;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use leaktop::Monitor;

use crate::figure::Outcome;
use crate::jobs::Job;

const JOB_VARIABLE: &str = "BENCH_JOB";

/// `overhead.py` says why.
const STEADY_HEAP: [(&str, &str); 2] =
    [("MALLOC_TRIM_THRESHOLD_", "1073741824"), ("MALLOC_MMAP_THRESHOLD_", "33554432")];

pub struct Worker {
    process: Child,
    requests: ChildStdin,
    answers: BufReader<ChildStdout>,
}

impl Worker {
    pub fn watched(job: Job) -> Outcome<Self> {
        Self::start(job, true, false)
    }

    pub fn traced(job: Job) -> Outcome<Self> {
        Self::start(job, true, true)
    }

    pub fn plain(job: Job) -> Outcome<Self> {
        Self::start(job, false, false)
    }

    fn start(job: Job, is_watched: bool, is_traced: bool) -> Outcome<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.env(JOB_VARIABLE, serde_json::to_string(&(job, is_watched))?);
        command.env("LEAKTOP_TRACE", if is_traced { "1" } else { "0" });
        command.envs(STEADY_HEAP.into_iter().filter(|(name, _)| env::var_os(name).is_none()));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (requests, answers) = process.stdin.take().zip(process.stdout.take()).ok_or("the worker has no pipes")?;
        Ok(Self { process, requests, answers: BufReader::new(answers) })
    }

    pub fn ask(&mut self) -> Outcome<f64> {
        writeln!(self.requests)?;
        let mut answer = String::new();
        self.answers.read_line(&mut answer)?;
        Ok(answer.trim().parse().map_err(|_| "the worker has died")?)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Gives whether this process is a worker, once it has done its work.
pub fn serve_if_asked() -> Outcome<bool> {
    let Ok(order) = env::var(JOB_VARIABLE) else { return Ok(false) };
    let (job, is_watched): (Job, bool) = serde_json::from_str(&order)?;
    tch::set_num_threads(1);
    tch::manual_seed(0);
    let monitor = is_watched.then(Monitor::start).transpose()?;
    let step = || monitor.iter().for_each(Monitor::step);
    let mut round = job.prepare(&step)?;
    for _ in io::stdin().lines() {
        println!("{}", round());
    }
    Ok(true)
}
