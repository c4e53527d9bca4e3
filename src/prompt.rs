//! Notices that a program is waiting for the keyboard, and that it has gone on.

use std::path::Path;
use std::time::{Duration, Instant};

use leaktop_tui::{Asking, Tty};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::termios::{LocalModes, tcgetattr};

use crate::stderr::say_on_fresh_line;
use crate::viewer::Progress;

/// How often a program is looked at while the user answers it.
pub const TICK: Duration = Duration::from_millis(20);
/// A program that has waited this long, with no step, is asking.
const ASKING_AFTER: Duration = Duration::from_millis(400);
/// Most commands of a debugger take less than this, so the screen does not flash between them.
const GONE_ON_AFTER: Duration = Duration::from_millis(800);
/// A step that arrives this long into a wait was taken during it, so the reader is not the training loop.
const BACKGROUND_AFTER: Duration = Duration::from_millis(1_500);

/// How a program waits for the keyboard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// It is blocked in a read.
    Read,
    /// It has asked for single keys, as readline does before it waits in `select`.
    Keys,
}

/// How somebody waits on a terminal whose modes only the program changes.
pub fn how_it_waits(terminal: &Path) -> Option<Wait> {
    let (is_read, modes) = inspect(terminal)?;
    if modes.contains(LocalModes::ICANON) { is_read.then_some(Wait::Read) } else { Some(Wait::Keys) }
}

/// Whether somebody is blocked reading a terminal.
pub fn is_being_read(terminal: &Path) -> bool {
    inspect(terminal).is_some_and(|(is_read, _)| is_read)
}

/// Keeps nothing open, since that would hide that the program has closed its terminal.
fn inspect(terminal: &Path) -> Option<(bool, LocalModes)> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let terminal = rustix::fs::open(terminal, flags, Mode::empty()).ok()?;
    let modes = tcgetattr(&terminal).ok()?.local_modes;
    // Linux lets one reader into a terminal at a time. So this takes nothing, and fails only while another is inside.
    Some((rustix::io::read(&terminal, &mut [0_u8; 0]) == Err(Errno::AGAIN), modes))
}

/// Says why the screen has gone, since a prompt that was printed to a pipe or a file does not show.
pub fn announce(tty: &Tty, is_by_hand: bool) {
    let why = if is_by_hand { "type a line to the program" } else { "the program is waiting for input" };
    say_on_fresh_line(tty.file(), &[format!("{why}; the screen comes back afterwards")]);
}

/// Tells a prompt from a thread that reads the keyboard while training goes on.
pub struct Detector {
    now: Instant,
    progress: Progress,
    last_step: Instant,
    /// The present wait, and when it began or was last given input.
    wait: Option<(Wait, Instant)>,
    last_waited: Instant,
    is_in_background: bool,
}

impl Detector {
    pub fn new(progress: Progress, now: Instant) -> Self {
        Self { now, progress, last_step: now, wait: None, last_waited: now, is_in_background: false }
    }

    pub fn observe(&mut self, wait: Option<Wait>, progress: Progress, now: Instant) {
        if wait != self.wait.map(|(wait, _)| wait) {
            (self.wait, self.is_in_background) = (wait.map(|wait| (wait, now)), false);
        }
        if wait.is_some() {
            self.last_waited = now;
        }
        // Training that the user has paused is not held up by the program.
        if progress.steps != self.progress.steps || progress.is_paused {
            self.last_step = now;
            self.is_in_background |= self.wait.is_some_and(|(_, since)| now - since >= BACKGROUND_AFTER);
        }
        (self.now, self.progress) = (now, progress);
    }

    /// The program has been given input, so a wait that seems to go on may be a new one.
    pub fn note_input(&mut self, now: Instant) {
        self.wait = self.wait.map(|(wait, _)| (wait, now));
        (self.now, self.last_waited, self.is_in_background) = (now, now, false);
    }

    pub fn is_waiting(&self) -> bool {
        self.wait.is_some()
    }

    pub fn has_stopped_waiting(&self) -> bool {
        self.now - self.last_waited >= GONE_ON_AFTER
    }

    pub fn asking(&self) -> Asking {
        match self.wait.filter(|_| !self.is_in_background && !self.progress.is_done) {
            Some((_, since)) if self.now - since.max(self.last_step) >= ASKING_AFTER => Asking::Yes,
            // The last step before a prompt may be heard of after it.
            Some((_, since)) if self.last_step < since + ASKING_AFTER / 2 => Asking::Perhaps,
            _ => Asking::No,
        }
    }

    /// Whether the screen should come back.
    pub fn has_gone_on(&self) -> bool {
        self.has_stopped_waiting() || self.is_in_background || self.progress.is_done
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Looks ten times a second. In `script`, `r` is a read, `s` a step, `b` both, `i` input during a read, and `.`
    /// nothing. Gives `~` where keys wait, `?` where the screen should make way, and `!` where it should be back.
    fn verdicts(script: &str) -> String {
        let (start, mut progress) = (Instant::now(), Progress::default());
        let mut detector = Detector::new(progress, start);
        let look = |(tick, what): (u32, char)| {
            let now = start + Duration::from_millis(100) * tick;
            progress.steps += u64::from("sb".contains(what));
            if what == 'i' {
                detector.note_input(now);
            }
            detector.observe("rbi".contains(what).then_some(Wait::Read), progress, now);
            match detector.asking() {
                Asking::Yes => '?',
                Asking::Perhaps => '~',
                Asking::No if detector.has_gone_on() => '!',
                Asking::No => '.',
            }
        };
        (0..).zip(script.chars()).map(look).collect()
    }

    #[test]
    fn a_prompt_shows_after_a_moment_and_the_screen_returns_after_another() {
        assert_eq!(verdicts("sbrrrrrssssssss"), ".~~~~??.......!");
    }

    #[test]
    fn a_reader_beside_the_steps_is_no_prompt_even_when_the_steps_turn_slow() {
        assert_eq!(verdicts("bbbbbbbbbbbbbbbbrrrrrrrr"), "~~.............!!!!!!!!!");
    }

    #[test]
    fn a_second_prompt_right_after_an_answer_is_no_background_reader() {
        assert_eq!(verdicts("rrrrrrrrrrrrrrrribrrrr"), "~~~~????????????~~~~~?");
    }
}
