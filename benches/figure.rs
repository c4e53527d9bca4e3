//! What every benchmark prints: figures, each beside the most that it may be.

use std::error::Error;
use std::process::ExitCode;

pub type Outcome<T> = Result<T, Box<dyn Error>>;

pub struct Figure {
    pub name: String,
    pub value: f64,
    pub limit: f64,
    pub unit: &'static str,
}

/// Takes the measurements in turn, and fails if a figure is over its limit.
pub fn report(measurements: &[fn() -> Outcome<Vec<Figure>>]) -> Outcome<ExitCode> {
    let mut missed = false;
    for measure in measurements {
        for Figure { name, value, limit, unit } in measure()? {
            let within = value <= limit;
            println!("{:4} {name:68} {value:8.3} {unit:3} (at most {limit:.2})", if within { "ok" } else { "MISS" });
            missed |= !within;
        }
    }
    Ok(ExitCode::from(u8::from(missed)))
}
