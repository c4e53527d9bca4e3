//! Shows what the monitor costs a tch program, in time and in memory. It exits with 1 on a miss.

#[path = "../figure.rs"]
mod figure;
mod jobs;
mod worker;

use std::process::ExitCode;

use figure::{Figure, Outcome};
use jobs::Job;
use worker::Worker;

const ROUNDS: usize = 31;

fn main() -> Outcome<ExitCode> {
    if worker::serve_if_asked()? {
        return Ok(ExitCode::SUCCESS);
    }
    figure::report(&[overhead, step_time, ledger_size, long_run, endless_step])
}

/// The median ratio of two workers' answers. They take turns, so a drifting machine slows them alike.
fn paired(mut ours: Worker, mut base: Worker) -> Outcome<f64> {
    let mut ratios = Vec::new();
    ours.ask()?;
    base.ask()?;
    for round in 0..ROUNDS {
        let early = (round % 2 == 0).then(|| base.ask()).transpose()?;
        let measured = ours.ask()?;
        ratios.push(measured / early.map_or_else(|| base.ask(), Ok)?);
    }
    ratios.sort_by(f64::total_cmp);
    Ok(ratios[ROUNDS / 2])
}

fn one(name: &str, value: f64, limit: f64, unit: &'static str) -> Outcome<Vec<Figure>> {
    Ok(vec![Figure { name: name.to_owned(), value, limit, unit }])
}

fn overhead() -> Outcome<Vec<Figure>> {
    let ratio = paired(Worker::watched(Job::Mlp)?, Worker::plain(Job::Mlp)?)?;
    one("CPU time of a tch MLP, watched against unwatched", ratio, 1.08, "x")
}

fn step_time() -> Outcome<Vec<Figure>> {
    let retaining = |nodes| Worker::watched(Job::Leaking { nodes });
    let ratio = paired(retaining(1_000_000)?, retaining(10_000)?)?;
    one("time in step() with a million retained nodes against ten thousand", ratio, 2.0, "x")
}

/// Tables double as they grow, so this takes the worst of many sizes.
fn ledger_size() -> Outcome<Vec<Figure>> {
    let (mut watched, mut plain) = (Worker::watched(Job::Hoarding)?, Worker::plain(Job::Hoarding)?);
    let (mut base, mut worst) = (None, 0.0_f64);
    for round in 0..=20 {
        let ours = watched.ask()? - plain.ask()?;
        let each = (ours - *base.get_or_insert(ours)) / f64::from(round * jobs::OBJECTS_PER_ROUND);
        worst = if round >= 4 { worst.max(each) } else { worst };
    }
    one("the monitor's heap per live object, at worst up to 1.2 million", worst, 100.0, "B")
}

/// The heap that a job adds between its fifth and its tenth round, by which time everything bounded has filled.
fn late_growth(job: Job) -> Outcome<f64> {
    let mut worker = Worker::watched(job)?;
    let heaps = (0..10).map(|_| worker.ask()).collect::<Outcome<Vec<_>>>()?;
    Ok(heaps[9] / heaps[4])
}

fn long_run() -> Outcome<Vec<Figure>> {
    one("heap after a million healthy steps against half a million", late_growth(Job::Healthy)?, 1.02, "x")
}

fn endless_step() -> Outcome<Vec<Figure>> {
    one("heap after a million turns with no step() against half a million", late_growth(Job::NoSteps)?, 1.02, "x")
}
