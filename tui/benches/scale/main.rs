//! Shows that history stays bounded, a long recording opens quickly, and the screen is cheap and responsive.
//! It exits with 1 on a miss.

#[path = "../../../benches/figure.rs"]
mod figure;
mod history;
mod live;
mod load;
mod recording;

use std::process::ExitCode;
use std::{env, fs};

use figure::{Figure, Outcome};

const MB: f64 = 1e6;

/// A line of this process's status, such as `VmRSS`, in bytes.
fn resident(field: &str) -> Outcome<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let kib = status.lines().find(|line| line.starts_with(field)).and_then(|line| line.split_whitespace().nth(1));
    Ok(kib.ok_or("no such field in /proc/self/status")?.parse::<f64>()? * 1024.0)
}

fn main() -> Outcome<ExitCode> {
    if let Ok(load) = env::var(live::LOAD_VARIABLE) {
        live::be_the_viewer(&load)?;
        return Ok(ExitCode::SUCCESS);
    }
    if let Some(path) = env::var_os(recording::FILE_VARIABLE) {
        recording::be_the_viewer(path.as_ref())?;
        return Ok(ExitCode::SUCCESS);
    }
    figure::report(&[history::measure, recording::measure, live::measure])
}
