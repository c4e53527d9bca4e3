//! The time and the memory that it takes to open a recording of a million steps.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use leaktop_protocol::codec::Header;
use leaktop_protocol::text::{bytes, count};
use leaktop_tui::{App, Mode, Output};
use leaktop_view::board::Board;
use leaktop_view::recording::{Recorder, Replay};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use crate::{Figure, MB, Outcome, load, resident};

/// Makes this program open the recording that it names, so that each opening starts with a fresh heap.
pub const FILE_VARIABLE: &str = "LEAKTOP_BENCH_RECORDING";
const SHORT: u64 = 100_000;
const LONG: u64 = 1_000_000;
/// The fastest opening counts, since a busy machine only ever adds time.
const TRIES: usize = 3;

/// Reads the file and draws the first frame. Prints the seconds, the bytes beyond start-up and the steps read.
pub fn be_the_viewer(path: &Path) -> Outcome<()> {
    let (started, before) = (Instant::now(), resident("VmRSS")?);
    let mut board = Board::recorded(String::new());
    Replay::open(path)?.finish(&mut board)?;
    let mut app = App::new(Mode::Replay { follow: false }, Output::default());
    app.refresh(&board, Instant::now());
    app.draw(&board, &mut Buffer::empty(Rect::new(0, 0, 130, 40)));
    if !board.warnings.is_empty() || board.runs[0].peak_bytes() != Some(load::SPIKE.1) {
        return Err("the recording did not read back whole".into());
    }
    println!("{} {} {}", started.elapsed().as_secs_f64(), resident("VmHWM")? - before, board.runs[0].steps());
    Ok(())
}

struct Opening {
    seconds: f64,
    memory: f64,
    file_bytes: u64,
}

fn record_and_open(steps: u64, sites: u32) -> Outcome<Opening> {
    let file = tempfile::NamedTempFile::new()?;
    let mut recorder = Recorder::create(file.path(), Header::new("bench".into(), Vec::new()), true)?;
    let samples = (1..=steps).map(|step| load::sample(step, sites));
    load::definitions(sites).chain(samples).for_each(|event| recorder.write(0, &event));
    recorder.close();
    recorder.take_warning().map_or(Ok(()), Err)?;

    let mut opening = Opening { seconds: f64::INFINITY, memory: 0.0, file_bytes: file.as_file().metadata()?.len() };
    for _ in 0..TRIES {
        let viewer =
            Command::new(env::current_exe()?).env(FILE_VARIABLE, file.path()).stderr(Stdio::inherit()).output();
        let said = String::from_utf8(viewer?.stdout)?;
        match said.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?[..] {
            [seconds, memory, read] if read == steps as f64 => {
                (opening.seconds, opening.memory) = (opening.seconds.min(seconds), opening.memory.max(memory));
            }
            _ => return Err(format!("a recording of {steps} steps did not open: {said}").into()),
        }
    }
    Ok(opening)
}

pub fn measure() -> Outcome<Vec<Figure>> {
    let mut figures = Vec::new();
    for sites in [200, 10_000] {
        let (short, long) = (record_and_open(SHORT, sites)?, record_and_open(LONG, sites)?);
        let whose = format!("replay, {} sites, {}", count(sites.into()), bytes(long.file_bytes));
        let figure = |name, value, limit, unit| Figure { name: format!("{whose}: {name}"), value, limit, unit };
        let slowing = (long.seconds / LONG as f64) / (short.seconds / SHORT as f64);
        figures.extend([
            figure("opening 1,000,000 steps", long.seconds, 10.0, "s"),
            figure("peak RSS beyond start-up", long.memory / MB, 200.0, "MB"),
            figure("time per step, against 100,000", slowing, 1.5, "x"),
        ]);
    }
    Ok(figures)
}
