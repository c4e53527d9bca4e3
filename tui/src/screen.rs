//! The loop that joins the terminal to the state.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crossterm::event::KeyEvent;
use leaktop_protocol::command::Command;
use leaktop_view::board::Board;
use parking_lot::Mutex;
use ratatui::buffer::Buffer;
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

use crate::app::App;
use crate::app::keys::is_control;
use crate::output::Output;
use crate::terminal::Terminal;
use crate::tty::Tty;

/// How often the loop looks for news, a resize or the interrupt. A key wakes it at once.
const TICK: Duration = Duration::from_millis(100);
/// After a frame of news the screen rests this many times as long as the frame took, up to `LONGEST_REST`.
const REST_PER_WORK: u32 = 70;
const LONGEST_REST: Duration = Duration::from_millis(750);

/// What is being watched, which decides the keys and what quitting means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// A built-in scenario: `q` quits at once.
    Demo,
    /// The user's own training: `q` asks whether it stops or goes on.
    Attached,
    /// The lanes of a comparison.
    Compare,
    /// A recording.
    Replay {
        /// Whether it is still being written.
        follow: bool,
    },
}

/// Why the screen closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The user wants training to end.
    StopTraining,
    /// The user wants training to go on, or there is none to stop.
    LeaveRunning,
    /// The interrupt flag was set, or the terminal is gone.
    Interrupted,
}

/// What the screen shows, and how it reaches training.
pub struct View {
    /// What is being watched.
    pub mode: Mode,
    /// Filled by another thread.
    pub board: Arc<Mutex<Board>>,
    /// The program's own output.
    pub output: Output,
    /// Sends a command to the run with this index. It is never called under the board's lock.
    pub send: Box<dyn Fn(usize, Command) + Send>,
    /// Set it to close the screen.
    pub interrupt: Arc<AtomicBool>,
}

/// Whether the watched program is waiting for an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Asking {
    /// The keys are the screen's.
    No,
    /// It has only just begun to wait. Its prompt may be in the pane already, so keys are left unread.
    Perhaps,
    /// The screen makes way.
    Yes,
}

/// The watched program's need of the keyboard, for which the screen steps aside.
pub trait Prompts {
    /// It is called several times a second, never under the board's lock.
    fn asking(&mut self) -> Asking;

    /// Lets the user answer on the ordinary screen, and returns once the program has gone on.
    ///
    /// With `is_by_hand` the user has asked for it, so it waits for at least one line.
    fn answer(&mut self, tty: &mut Tty, is_by_hand: bool);
}

/// The terminal in raw mode, on its alternate screen. Dropping it restores the terminal.
pub struct Screen {
    terminal: Terminal,
}

impl Screen {
    /// Takes the terminal. Call it before [`Capture::start`](crate::Capture::start).
    pub fn open() -> io::Result<Self> {
        Ok(Self { terminal: Terminal::open()? })
    }

    /// Shows the board until the user quits, also after training has ended.
    pub fn run(&mut self, view: View, prompts: Option<&mut dyn Prompts>) -> io::Result<Exit> {
        match self.show(&view, prompts) {
            Err(error) if is_hang_up(&error) => Ok(Exit::Interrupted),
            exit => exit,
        }
    }

    fn show(&mut self, view: &View, mut prompts: Option<&mut dyn Prompts>) -> io::Result<Exit> {
        let mut app = App::new(view.mode, view.output.clone());
        let mut pace = Pace::new();
        let mut pressed = false;
        while !view.interrupt.load(Ordering::Relaxed) {
            if !self.terminal.claim()? {
                thread::sleep(TICK);
                continue;
            }
            let is_by_hand = app.take_wish_to_type();
            let asking = prompts.as_mut().map_or(Asking::No, |prompts| prompts.asking());
            if let Some(prompts) = &mut prompts
                && (is_by_hand || asking == Asking::Yes)
            {
                self.terminal.lend(|tty| prompts.answer(tty, is_by_hand));
                continue;
            }
            let board = view.board.lock();
            let started = work_done();
            let news = pace.is_due(stamp(&board, &view.output));
            if news {
                app.refresh(&board, Instant::now());
            }
            let frame = (news || pressed || self.terminal.needs_paint()).then(|| {
                let mut frame = Buffer::empty(self.terminal.area());
                app.draw(&board, &mut frame);
                frame
            });
            drop(board);
            if let Some(frame) = frame {
                self.terminal.paint(frame)?;
            }
            if news {
                pace.rest_after(work_done().saturating_sub(started));
            }

            if asking == Asking::Perhaps {
                thread::sleep(TICK);
                pressed = false;
                continue;
            }
            let keys = self.terminal.keys(TICK)?;
            pressed = !keys.is_empty();
            let exit = keys.into_iter().find_map(|key| self.press(key, &mut app, view));
            for (run, command) in app.take_commands() {
                pace.expect_answer();
                (view.send)(run, command);
            }
            if let Some(exit) = exit {
                return Ok(exit);
            }
        }
        Ok(Exit::Interrupted)
    }

    fn press(&mut self, key: KeyEvent, app: &mut App, view: &View) -> Option<Exit> {
        if is_control(key, 'z') {
            self.terminal.suspend();
        } else if is_control(key, 'l') {
            self.terminal.wipe();
        }
        app.press(key, &view.board.lock())
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::IO | Errno::NXIO | Errno::NOTTY | Errno::PIPE))
}

/// This thread's CPU time. The wall clock would take a busy machine for a costly frame.
fn work_done() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

/// Changes whenever there is something new to draw.
fn stamp(board: &Board, output: &Output) -> u64 {
    let events: u64 = board.runs.iter().map(|run| run.events() + 1).sum();
    events + board.warnings.len() as u64 + u64::from(board.done) + output.revision()
}

/// Decides when to draw news, so that an idle screen costs nothing and a busy one a bounded share of a core.
struct Pace {
    drawn: Option<u64>,
    /// The earliest time for the next frame.
    next: Instant,
}

impl Pace {
    fn new() -> Self {
        Self { drawn: None, next: Instant::now() }
    }

    fn is_due(&mut self, stamp: u64) -> bool {
        // The comparison and the title change without an event, so a frame is drawn now and then in any case.
        let wait = if self.drawn == Some(stamp) { LONGEST_REST } else { Duration::ZERO };
        let due = Instant::now() >= self.next + wait;
        if due {
            self.drawn = Some(stamp);
        }
        due
    }

    /// Cuts a long rest short, so that training's answer to a key shows soon.
    fn expect_answer(&mut self) {
        self.next = self.next.min(Instant::now() + TICK / 2);
    }

    fn rest_after(&mut self, work: Duration) {
        self.next = Instant::now() + (work * REST_PER_WORK).clamp(TICK / 2, LONGEST_REST);
    }
}
