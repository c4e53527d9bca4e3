//! The signals that a viewer passes on to its children.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use leaktop_probe::is_signal_ignored;
use rustix::process::Signal;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::Error;

const CLOSING: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/// Has the signals that end a program set a flag instead. One that is ignored, as under `nohup`, stays ignored.
pub fn closing_signals(flag: &Arc<AtomicBool>) -> Result<(), Error> {
    let mut heeded = CLOSING.into_iter().filter(|&signal| !is_signal_ignored(signal));
    let registered = heeded.try_for_each(|signal| signal_hook::flag::register(signal, Arc::clone(flag)).map(drop));
    registered.map_err(Error::cannot("handle signals"))
}

/// A signal that has arrived.
pub struct Arrival {
    pub signal: Signal,
    /// A key sent it to the terminal's whole foreground group.
    pub is_typed: bool,
}

impl Arrival {
    pub fn is_closing(&self) -> bool {
        CLOSING.contains(&self.signal.as_raw())
    }
}

pub struct Signals(SignalsInfo<WithRawSiginfo>);

impl Signals {
    /// With `for_own_groups`, the children are out of the terminal's reach, so Ctrl-Z is passed on too.
    pub fn catch(for_own_groups: bool) -> Result<Self, Error> {
        // Schedulers warn of the time limit with the user's signals.
        let passed = CLOSING.into_iter().chain([SIGUSR1, SIGUSR2]).chain(for_own_groups.then_some(SIGTSTP));
        let signals = SignalsInfo::new(passed.filter(|&signal| !is_signal_ignored(signal)));
        signals.map(Self).map_err(Error::cannot("handle signals"))
    }

    pub fn pending(&mut self) -> Vec<Arrival> {
        let arrivals = self.0.pending().filter_map(|info| {
            let is_typed = info.si_code > 0 && [SIGINT, SIGQUIT].contains(&info.si_signo);
            Some(Arrival { signal: Signal::from_named_raw(info.si_signo)?, is_typed })
        });
        arrivals.collect()
    }
}
