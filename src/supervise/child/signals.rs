//! The signals that a viewer passes on to its children.

use std::ffi::c_int;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use leaktop_probe::is_signal_ignored;
use rustix::process::Signal;
use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGXCPU};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::witness::Witness;
use crate::error::Error;

const CLOSING: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// Schedulers warn of the time limit with these.
const WARNINGS: [c_int; 4] = [SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU];
/// Whoever signals processes one by one gets this long to go from the viewer to the witness.
const SENDERS_TIME: Duration = Duration::from_millis(100);

/// Has the signals that end a program set a flag instead. One that is ignored, as under `nohup`, stays ignored.
pub fn closing_signals(flag: &Arc<AtomicBool>) -> Result<(), Error> {
    let mut heeded = CLOSING.into_iter().filter(|&signal| !is_signal_ignored(signal));
    let registered = heeded.try_for_each(|signal| signal_hook::flag::register(signal, Arc::clone(flag)).map(drop));
    registered.map_err(Error::cannot("handle signals"))
}

pub fn is_closing(signal: Signal) -> bool {
    CLOSING.contains(&signal.as_raw())
}

/// A signal that has arrived, once or several times in quick succession.
pub struct Arrival {
    pub signal: Signal,
    pub count: usize,
    /// Whether it also went to where the children were started.
    pub has_reached_children: bool,
    at: Instant,
}

pub struct Signals {
    caught: SignalsInfo<WithRawSiginfo>,
    for_own_groups: bool,
    witness: Option<Witness>,
    /// Those of which it is not yet known whom else they have reached.
    held: Vec<Arrival>,
}

impl Signals {
    /// With `for_own_groups`, the children are out of the terminal's reach, so Ctrl-Z is passed on too.
    pub fn catch(child: Option<&Command>, for_own_groups: bool) -> Result<Self, Error> {
        let heeded = |signal: &c_int| !is_signal_ignored(*signal);
        let passed: Vec<_> = CLOSING.into_iter().chain(WARNINGS).filter(heeded).collect();
        let caught = SignalsInfo::new(passed.iter().copied().chain(for_own_groups.then_some(SIGTSTP).filter(heeded)));
        let caught = caught.map_err(Error::cannot("handle signals"))?;
        let witness = child.and_then(|child| Witness::start(&passed, child, for_own_groups));
        Ok(Self { caught, for_own_groups, witness, held: Vec::new() })
    }

    /// The signals that have arrived since the last call. Each is [`due`](Self::due) a moment later.
    pub fn arrived(&mut self) -> Vec<Signal> {
        let mut arrived = Vec::new();
        for info in self.caught.pending() {
            let is_from_kernel = info.si_code > 0;
            // The kernel's SIGXCPU is about the viewer's own CPU time.
            let signal = Signal::from_named_raw(info.si_signo).filter(|&it| !(is_from_kernel && it == Signal::XCPU));
            let Some(signal) = signal else { continue };
            // A key signals the terminal's whole foreground group, which needs no witness.
            let is_typed = is_from_kernel && [Signal::INT, Signal::QUIT].contains(&signal);
            let has_reached_children = is_typed && !self.for_own_groups;
            match self.held.iter_mut().find(|held| held.signal == signal) {
                Some(held) => held.count += 1,
                None => self.held.push(Arrival { signal, count: 1, has_reached_children, at: Instant::now() }),
            }
            arrived.push(signal);
        }
        arrived
    }

    /// The signals that it is time to act on.
    pub fn due(&mut self) -> Vec<Arrival> {
        let is_due = |held: &mut Arrival| held.signal == Signal::TSTP || held.at.elapsed() >= SENDERS_TIME;
        let mut due: Vec<_> = self.held.extract_if(.., is_due).collect();
        if let Some(witness) = &mut self.witness {
            for arrival in &mut due {
                arrival.has_reached_children |= witness.has_got(arrival.signal.as_raw(), arrival.count, arrival.at);
            }
        }
        due
    }
}
