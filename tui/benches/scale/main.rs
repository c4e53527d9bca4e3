//! Shows that history stays bounded and the screen cheap and responsive. It exits with 1 on a miss.

mod history;
mod live;
mod load;

use std::env;
use std::error::Error;
use std::process::ExitCode;

type Outcome<T> = Result<T, Box<dyn Error>>;

/// One measured figure and the most that it may be.
struct Figure {
    name: String,
    value: f64,
    limit: f64,
    unit: &'static str,
}

fn main() -> Outcome<ExitCode> {
    if let Ok(load) = env::var(live::LOAD_VARIABLE) {
        live::be_the_viewer(&load)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut missed = false;
    for measure in [history::live, history::recorded, live::measure] {
        for Figure { name, value, limit, unit } in measure()? {
            let within = value <= limit;
            println!("{:4} {name:68} {value:7.2} {unit:3} (at most {limit})", if within { "ok" } else { "MISS" });
            missed |= !within;
        }
    }
    Ok(ExitCode::from(u8::from(missed)))
}
