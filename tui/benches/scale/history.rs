//! The memory and the time that a million steps of history take.

use std::ops::RangeInclusive;
use std::time::Instant;

use leaktop_view::board::Board;
use leaktop_view::run::Run;

use crate::{Figure, MB, Outcome, load, resident};

/// Gives the seconds per step.
fn feed(run: &mut Run, steps: RangeInclusive<u64>, sites: u32) -> f64 {
    let (started, count) = (Instant::now(), steps.clone().count());
    steps.for_each(|step| run.apply(load::sample(step, sites)));
    started.elapsed().as_secs_f64() / count as f64
}

pub fn measure() -> Outcome<Vec<Figure>> {
    const SITES: u32 = 200;
    let mut board = Board::live("bench".into());
    let index = board.add_run(String::new());
    load::definitions(SITES).for_each(|event| board.runs[index].apply(event));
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
