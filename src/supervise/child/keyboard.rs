//! Gives the keyboard to a child that wants it.
//!
//! A child that reads its input gets the keys through its own terminal. One that opens `/dev/tty`, as `getpass` does,
//! is stopped by the kernel, and is lent the real terminal as a shell would lend it.

use std::io::Write;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use flume::Sender;
use leaktop_probe::with_signals_blocked;
use leaktop_tui::{Asking, Claim, Prompts, Tty};
use rustix::process::{Pid, Signal, getpgrp, kill_process_group};
use rustix::termios::{LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcsetattr, tcsetpgrp};

use super::job::{is_waiting_for_terminal, stopped_by};
use super::pty::Pty;
use super::relay::Outlet;
use super::supervisor::Order;
use crate::prompt::{Detector, TICK, announce, how_it_waits};
use crate::viewer::Viewer;

/// A child that is woken first sends the steps that it took before it was stopped.
const OLD_STEPS_TIME: Duration = Duration::from_secs(1);
/// With the screen gone, nothing else wakes the viewer this often.
const LOG_TICK: Duration = Duration::from_millis(100);

pub struct Keyboard {
    pty: Pty,
    child: Arc<OnceLock<Pid>>,
    outlet: Outlet,
    orders: Sender<Order>,
    viewer: Viewer,
    detector: Detector,
    /// The modes that the child had on the real terminal when it was suspended, so that a password stays unseen.
    suspended_modes: Option<Termios>,
}

impl Keyboard {
    pub fn new(pty: Pty, child: Arc<OnceLock<Pid>>, outlet: Outlet, orders: Sender<Order>, viewer: Viewer) -> Self {
        let detector = Detector::new(viewer.progress(), Instant::now());
        Self { pty, child, outlet, orders, viewer, detector, suspended_modes: None }
    }

    /// Serves the child from when the screen has closed until it ends.
    pub fn serve_without_screen(mut self) {
        let Ok(mut tty) = Tty::open() else { return };
        while !self.viewer.progress().is_done {
            thread::sleep(LOG_TICK);
            self.look();
            if tty.is_in_background() {
                continue;
            }
            if let Some(child) = self.stopped_child() {
                self.lend_foreground(&mut tty, child);
            } else if self.detector.is_waiting() {
                // No screen is kept away, so a reader in the background gets its keys too.
                self.forward_keys(&mut tty, false, |keyboard| keyboard.detector.has_stopped_waiting());
                tty.release();
            }
        }
    }

    fn look(&mut self) {
        self.detector.observe(how_it_waits(&self.pty.path), self.viewer.progress(), Instant::now());
    }

    fn stopped_child(&self) -> Option<Pid> {
        self.child.get().copied().filter(|&child| is_waiting_for_terminal(child))
    }

    fn forward_keys(&mut self, tty: &mut Tty, mut awaits_line: bool, is_over: impl Fn(&Self) -> bool) {
        self.pty.copy_size();
        while tty.claim().is_ok_and(|claim| claim != Claim::Background) {
            let Ok(keys) = tty.read(TICK) else { return };
            if !keys.is_empty() {
                awaits_line &= !keys.contains(&b'\n');
                self.detector.note_input(Instant::now());
                keys.into_iter().for_each(|key| self.type_key(key, tty));
            }
            self.look();
            if self.viewer.progress().is_done || self.stopped_child().is_some() || (!awaits_line && is_over(self)) {
                return;
            }
        }
    }

    /// The child's terminal does not control it, so it raises no signals of its own.
    fn type_key(&self, key: u8, tty: &mut Tty) {
        let modes = tcgetattr(&self.pty.ours).ok().filter(|modes| modes.local_modes.contains(LocalModes::ISIG));
        let is = |code| key != 0 && modes.as_ref().is_some_and(|modes| modes.special_codes[code] == key);
        // The real terminal has turned Enter into a line feed, and the child's may not want that.
        let _ = (&self.pty.ours).write_all(&[if key == b'\n' { b'\r' } else { key }]);
        if is(SpecialCodeIndex::VINTR) {
            let _ = self.orders.send(Order::Signal(Signal::INT));
        } else if is(SpecialCodeIndex::VQUIT) {
            let _ = self.orders.send(Order::Signal(Signal::QUIT));
        } else if is(SpecialCodeIndex::VSUSP) {
            tty.suspend();
        }
    }

    /// Lends the real terminal until the child takes a step, exits, is suspended, or turns to its own input.
    fn lend_foreground(&mut self, tty: &mut Tty, child: Pid) {
        tty.release();
        let Ok(ordinary) = tcgetattr(tty.file()) else { return };
        let mut unechoed = ordinary.clone();
        unechoed.local_modes.remove(LocalModes::ECHO);
        // From the background, the terminal can be changed only with SIGTTOU blocked.
        let is_suspended = with_signals_blocked(|| {
            let _ = self.suspended_modes.take().map(|modes| tcsetattr(tty.file(), OptionalActions::Now, &modes));
            let _ = tcsetpgrp(tty.file(), child).and_then(|()| kill_process_group(child, Signal::CONT));
            let (lent, mut steps, mut was_waiting) = (Instant::now(), 0, self.detector.is_waiting());
            let is_suspended = loop {
                thread::sleep(TICK);
                self.look();
                // The child read the modes before it was stopped, under the screen, and has put back a copy.
                if tcgetattr(tty.file()).is_ok_and(|modes| Tty::are_our_modes(&modes)) {
                    let _ = tcsetattr(tty.file(), OptionalActions::Now, &unechoed);
                }
                let progress = self.viewer.progress();
                if lent.elapsed() < OLD_STEPS_TIME {
                    steps = progress.steps;
                }
                was_waiting &= self.detector.is_waiting();
                if stopped_by(child).is_some() {
                    break true;
                } else if progress.is_done || progress.steps != steps || self.detector.is_waiting() != was_waiting {
                    break false;
                }
            };
            self.suspended_modes = tcgetattr(tty.file()).ok().filter(|_| is_suspended);
            let _ = tcsetpgrp(tty.file(), getpgrp());
            let _ = tcsetattr(tty.file(), OptionalActions::Now, &ordinary);
            is_suspended
        });
        if is_suspended {
            tty.suspend();
        }
    }
}

impl Prompts for Keyboard {
    fn asking(&mut self) -> Asking {
        self.look();
        if self.stopped_child().is_some() { Asking::Yes } else { self.detector.asking() }
    }

    fn answer(&mut self, tty: &mut Tty, mut is_by_hand: bool) {
        announce(tty, is_by_hand);
        self.outlet.clone().let_through(|| {
            loop {
                if let Some(child) = self.stopped_child() {
                    self.lend_foreground(tty, child);
                    self.detector.note_input(Instant::now());
                }
                self.forward_keys(tty, std::mem::take(&mut is_by_hand), |keyboard| keyboard.detector.has_gone_on());
                if tty.is_in_background() || self.stopped_child().is_none() {
                    return;
                }
            }
        });
    }
}
