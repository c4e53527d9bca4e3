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
/// Processes differ by the luck of their layout in memory, so overhead is summed over so many sets of them.
const GENERATIONS: usize = 8;
const MANUAL: &str = include_str!("../../docs/performance.md");
/// A regression is this far above the manual's figure, and as far again as the control is from 1.
const MARGIN: f64 = 0.03;

fn main() -> Outcome<ExitCode> {
    if worker::serve_if_asked()? {
        return Ok(ExitCode::SUCCESS);
    }
    let all: [fn() -> _; 5] = [overhead, step_time, ledger_size, long_run, endless_step];
    figure::report(if std::env::args().any(|word| word == "overhead") { &all[..1] } else { &all })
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

/// Ratios of total time, so that work in bursts counts. The control is a second plain process.
fn overhead() -> Outcome<Vec<Figure>> {
    let mut totals = [0.0; 4];
    for _ in 0..GENERATIONS {
        let starts = [Worker::plain, Worker::plain, Worker::watched, Worker::traced];
        let mut workers = starts.iter().map(|start| start(Job::Mlp)).collect::<Outcome<Vec<_>>>()?;
        for round in 0..=ROUNDS {
            for index in if round % 2 == 0 { [0, 1, 2, 3] } else { [3, 2, 1, 0] } {
                let seconds = workers[index].ask()?;
                totals[index] += if round == 0 { 0.0 } else { seconds };
            }
        }
    }
    let [_, control, default, traced] = totals.map(|total| total / totals[0]);
    let figure =
        |name: &str, value, limit| Figure { name: format!("CPU time of a tch MLP: {name}"), value, limit, unit: "x" };
    // The manual's row has the figures that leaktop is held to in bold.
    let row = MANUAL.lines().find(|line| line.starts_with("| `tch mlp`")).ok_or("the manual has no row for tch")?;
    let bold = row.split("**").skip(1).step_by(2).map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    let margin = MARGIN + (control - 1.0).abs();
    println!("     the control is at {control:.3}");
    Ok(vec![figure("by default", default, bold[0] + margin), figure("with --trace", traced, bold[1] + margin)])
}

fn step_time() -> Outcome<Vec<Figure>> {
    let retaining = |nodes| Worker::watched(Job::Leaking { nodes });
    let ratio = paired(retaining(1_000_000)?, retaining(10_000)?)?;
    // The goal is 2. The manual's figure is that of a proof that is tried again, and it varies from 8 to 10.
    one("time in step() with a million retained nodes against ten thousand", ratio, 12.0, "x")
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
    // The goal is 100 B. The manual's figure is above it, and is what a change is held to.
    one("the monitor's heap per live object, at worst up to 1.2 million", worst, 102.0 * (1.0 + MARGIN), "B")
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
