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
use crate::mode::{Exit, Mode};
use crate::output::Output;
use crate::prompts::{Asking, Prompts};
use crate::terminal::Display;

/// How often the loop looks for news, a resize or the interrupt. A key wakes it at once.
const TICK: Duration = Duration::from_millis(100);
/// After a frame of news the screen rests this many times as long as the frame took, up to `LONGEST_REST`.
const REST_PER_WORK: u32 = 70;
const LONGEST_REST: Duration = Duration::from_millis(750);

/// What the screen shows, and how it reaches training.
pub struct ScreenInputs {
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

/// The terminal in raw mode, on its alternate screen. Dropping it restores the terminal.
pub struct Screen {
    display: Display,
}

impl Screen {
    /// Takes the terminal. Call it before [`Capture::start`](crate::Capture::start).
    pub fn open() -> io::Result<Self> {
        Ok(Self { display: Display::open()? })
    }

    /// Shows the board until the user quits, also after training has ended.
    pub fn run(&mut self, inputs: ScreenInputs, prompts: Option<&mut dyn Prompts>) -> io::Result<Exit> {
        match self.show(&inputs, prompts) {
            Err(error) if is_hang_up(&error) => Ok(Exit::Interrupted),
            exit => exit,
        }
    }

    fn show(&mut self, inputs: &ScreenInputs, mut prompts: Option<&mut dyn Prompts>) -> io::Result<Exit> {
        let mut app = App::new(inputs.mode, inputs.output.clone());
        if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
            app = app.without_colour();
        }
        let mut pace = Pace::new();
        let mut pressed = false;
        while !inputs.interrupt.load(Ordering::Relaxed) {
            if !self.display.claim()? {
                thread::sleep(TICK);
                continue;
            }
            let is_by_hand = app.take_wish_to_type();
            let asking = prompts.as_mut().map_or(Asking::No, |prompts| prompts.asking());
            if let Some(prompts) = &mut prompts
                && (is_by_hand || asking == Asking::Yes)
            {
                self.display.lend(|tty| prompts.answer(tty, is_by_hand));
                continue;
            }
            let board = inputs.board.lock();
            let started = cpu_time();
            let news = pace.is_due(revision(&board, &inputs.output));
            if news {
                app.refresh(&board, Instant::now());
            }
            let frame = (news || pressed || self.display.needs_paint()).then(|| {
                let mut frame = Buffer::empty(self.display.area());
                app.draw(&board, &mut frame);
                frame
            });
            drop(board);
            if let Some(frame) = frame {
                self.display.paint(frame)?;
            }
            if news {
                pace.rest_after(cpu_time().saturating_sub(started));
            }

            if asking == Asking::Perhaps {
                thread::sleep(TICK);
                pressed = false;
                continue;
            }
            let events = self.display.events(TICK)?;
            pressed = !events.is_empty();
            let exit = events.into_iter().find_map(|event| {
                event.as_mouse_event().into_iter().for_each(|mouse| app.point(mouse, &inputs.board.lock()));
                self.press(event.as_key_event()?, &mut app, inputs)
            });
            for (run, command) in app.take_commands() {
                pace.expect_answer();
                (inputs.send)(run, command);
            }
            if let Some(exit) = exit {
                return Ok(exit);
            }
        }
        Ok(Exit::Interrupted)
    }

    fn press(&mut self, key: KeyEvent, app: &mut App, inputs: &ScreenInputs) -> Option<Exit> {
        if is_control(key, 'z') {
            self.display.suspend();
        } else if is_control(key, 'l') {
            self.display.wipe();
        }
        app.press(key, &inputs.board.lock())
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::IO | Errno::NXIO | Errno::NOTTY | Errno::PIPE))
}

/// This thread's CPU time. The wall clock would take a busy machine for a costly frame.
fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

/// Changes whenever there is something new to draw.
fn revision(board: &Board, output: &Output) -> u64 {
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

    fn is_due(&mut self, revision: u64) -> bool {
        // The comparison and the title change without an event, so a frame is drawn now and then in any case.
        let wait = if self.drawn == Some(revision) { LONGEST_REST } else { Duration::ZERO };
        let due = Instant::now() >= self.next + wait;
        if due {
            self.drawn = Some(revision);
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
