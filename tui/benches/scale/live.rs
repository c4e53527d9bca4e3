//! The real screen in a pseudo-terminal: its share of a core, and the time from a key to its effect.

use std::io::{Read, Write};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use leaktop_protocol::text::count;
use leaktop_tui::{Mode, Output, Screen, ScreenInputs};
use leaktop_view::board::Board;
use parking_lot::Mutex;
use portable_pty::{CommandBuilder, PtySize, native_pty_system};

use crate::{Figure, Outcome, load};

/// Makes this program the viewer: `SITES STEPS_PER_SECOND`.
pub const LOAD_VARIABLE: &str = "LEAKTOP_BENCH_LOAD";
const STEPS_BEFOREHAND: u64 = 100_000;
const SIZE: PtySize = PtySize { rows: 40, cols: 130, pixel_width: 0, pixel_height: 0 };
const WATCHED: Duration = Duration::from_secs(5);

pub fn be_the_viewer(load: &str) -> Outcome<()> {
    let (sites, rate) = load.split_once(' ').ok_or("a load is two numbers")?;
    let (sites, rate): (u32, f64) = (sites.parse()?, rate.parse()?);
    let mut board = Board::live("bench".into());
    let index = board.add_run(String::new());
    load::definitions(sites).for_each(|event| board.runs[index].apply(event));
    (1..=STEPS_BEFOREHAND).for_each(|step| board.runs[index].apply(load::sample(step, sites)));
    let board = Arc::new(Mutex::new(board));
    let fed = Arc::clone(&board);
    thread::spawn(move || {
        let started = Instant::now();
        loop {
            let due = STEPS_BEFOREHAND + (started.elapsed().as_secs_f64() * rate) as u64;
            let mut board = fed.lock();
            let run = &mut board.runs[index];
            (run.steps() + 1..=due).for_each(|step| run.apply(load::sample(step, sites)));
            drop(board);
            thread::sleep(Duration::from_millis(5));
        }
    });
    let (output, interrupt) = (Output::default(), Arc::default());
    Screen::open()?
        .run(ScreenInputs { mode: Mode::Demo, board, output, send: Box::new(|_, _| ()), interrupt }, None)?;
    Ok(())
}

pub fn measure() -> Outcome<Vec<Figure>> {
    let mut figures = Vec::new();
    for (sites, rate) in [(200, 0), (200, 5_000), (10_000, 0), (10_000, 5_000)] {
        let (share, delay) = watch(sites, rate)?;
        let name = |what| format!("screen, {} sites, {} steps a second: {what}", count(sites), count(rate));
        figures.push(Figure { name: name("share of a core"), value: 100.0 * share, limit: 2.0, unit: "%" });
        figures.push(Figure { name: name("median key to screen"), value: 1e3 * delay, limit: 100.0, unit: "ms" });
    }
    Ok(figures)
}

/// The seconds that the main thread of a process, which is the one that draws, has run.
fn cpu_seconds(pid: u32) -> Outcome<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/task/{pid}/stat"))?;
    let fields = stat.rsplit_once(')').ok_or("a stat has a name in brackets")?.1.split_whitespace();
    let ticks: f64 = fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<_, _>>()?;
    Ok(ticks / rustix::param::clock_ticks_per_second() as f64)
}

/// Gives the share of a core while no key is pressed, and the median seconds for which a key goes unanswered.
fn watch(sites: u64, rate: u64) -> Outcome<(f64, f64)> {
    let pty = native_pty_system().openpty(SIZE)?;
    let mut command = CommandBuilder::new(env::current_exe()?);
    command.env(LOAD_VARIABLE, format!("{sites} {rate}"));
    let mut viewer = pty.slave.spawn_command(command)?;
    drop(pty.slave);
    let (mut reader, mut keyboard) = (pty.master.try_clone_reader()?, pty.master.take_writer()?);
    let (sender, painted) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = [0; 1 << 16];
        while let Ok(length @ 1..) = reader.read(&mut buffer) {
            let _ = sender.send(buffer[..length].to_vec());
        }
    });
    let mut terminal = vt100::Parser::new(SIZE.rows.try_into()?, SIZE.cols.try_into()?, 0);
    let mut wait_for = |text: &str, shown: bool| -> Outcome<()> {
        painted.try_iter().for_each(|bytes| terminal.process(&bytes));
        while terminal.screen().contents().contains(text) != shown {
            terminal.process(&painted.recv_timeout(Duration::from_secs(60))?);
        }
        Ok(())
    };

    wait_for("LEAK", true)?;
    let pid = viewer.process_id().ok_or("the viewer has no process")?;
    let before = cpu_seconds(pid)?;
    thread::sleep(WATCHED);
    let share = (cpu_seconds(pid)? - before) / WATCHED.as_secs_f64();

    // Moving in time is the costliest key: it measures every site again.
    let mut delays = Vec::new();
    for (key, in_the_past) in [(b"h", true), (b"G", false)].repeat(10) {
        thread::sleep(Duration::from_millis(30));
        let pressed = Instant::now();
        keyboard.write_all(key)?;
        wait_for("◆", in_the_past)?;
        delays.push(pressed.elapsed());
    }
    keyboard.write_all(b"q")?;
    viewer.wait()?;
    delays.sort();
    Ok((share, delays[delays.len() / 2].as_secs_f64()))
}
