//! The memory and the time that a million steps of history take.

use std::fs;
use std::ops::RangeInclusive;
use std::time::Instant;

use leaktop_telemetry::board::Board;
use leaktop_telemetry::run::Run;

use crate::{Figure, Outcome, load};

const MB: f64 = 1e6;

/// A line of this process's status, such as `VmRSS`, in bytes.
fn resident(field: &str) -> Outcome<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let kib = status.lines().find(|line| line.starts_with(field)).and_then(|line| line.split_whitespace().nth(1));
    Ok(kib.ok_or("no such field in /proc/self/status")?.parse::<f64>()? * 1024.0)
}

/// Gives the seconds per step.
fn feed(run: &mut Run, steps: RangeInclusive<u64>, sites: u32) -> f64 {
    let (started, count) = (Instant::now(), steps.clone().count());
    steps.for_each(|step| run.apply(load::sample(step, sites)));
    started.elapsed().as_secs_f64() / count as f64
}

pub fn live() -> Outcome<Vec<Figure>> {
    const SITES: u32 = 200;
    let mut board = Board::live("bench".into());
    let index = board.add_run(String::new());
    load::define(&mut board.runs[index], SITES);
    let early = feed(&mut board.runs[index], 1..=100_000, SITES);
    let before = resident("VmRSS")?;
    let late = feed(&mut board.runs[index], 100_001..=1_000_000, SITES);
    if board.runs[index].peak_bytes() != Some(load::SPIKE.1) {
        return Err("history lost a peak while it thinned".into());
    }
    let figure = |name, value, limit, unit| Figure { name: format!("live history: {name}"), value, limit, unit };
    Ok(vec![
        figure("size after 1,000,000 steps", board.heap_bytes() as f64 / MB, 8.0, "MB"),
        figure("RSS gained from step 100,000 to 1,000,000", (resident("VmRSS")? - before) / MB, 0.5, "MB"),
        figure("time per step, late against early", late / early, 2.0, "x"),
    ])
}

pub fn recorded() -> Outcome<Vec<Figure>> {
    let before = resident("VmRSS")?;
    for sites in [20, 10_000] {
        let mut board = Board::recorded("bench".into());
        let index = board.add_run(String::new());
        load::define(&mut board.runs[index], sites);
        feed(&mut board.runs[index], 1..=1_000_000, sites);
    }
    let name = "recorded history: peak RSS for 1,000,000 steps, 20 or 10,000 sites".to_owned();
    Ok(vec![Figure { name, value: (resident("VmHWM")? - before) / MB, limit: 200.0, unit: "MB" }])
}
