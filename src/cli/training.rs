//! Trains a built-in scenario in this process, with the viewer on other threads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::{Duration, Instant};

use leaktop_probe::{Runtime, host_free, limit_address_space, rss};
use leaktop_protocol::event::{End, Ending};
use leaktop_protocol::text;
use leaktop_scenarios::{ALL, HOST_ROOM, Setup};
use leaktop_tui::Mode;
use tch::Device;

use super::codes::FAILURE_CODE;
use super::device::find_device;
use super::scenario::Training;
use crate::error::Error;
use crate::options::Options;
use crate::session::{Session, SessionConfig, SessionOptions};

/// On the screen, steps come no faster than a person can follow.
const SHOWN_STEP: Duration = Duration::from_millis(33);
const MOST_MEMORY: u64 = 4 << 30;
const GUARD_EVERY: u64 = 8;

/// Stops a demo that is left leaking before it endangers the machine.
struct MemoryGuard {
    limit: u64,
    /// The least room to leave on the host, whoever takes the rest.
    reserve: u64,
    first_rss: Option<u64>,
}

impl MemoryGuard {
    fn new(limit_mib: Option<u64>) -> Self {
        let free = host_free();
        let usual = free.map_or(MOST_MEMORY, |free| MOST_MEMORY.min(free / 3));
        let limit = limit_mib.map_or(usual, |mib| mib.saturating_mul(1 << 20));
        Self { limit, reserve: free.map_or(0, |free| free / 8), first_rss: None }
    }

    /// Call it after steps only: the first one loads much of libtorch.
    fn reason_to_stop(&mut self, tensor_bytes: u64) -> Option<String> {
        let rss = rss().unwrap_or_default();
        let taken = tensor_bytes.max(rss.saturating_sub(*self.first_rss.get_or_insert(rss)));
        let why = match host_free() {
            _ if taken >= self.limit => format!("it has taken {} (--memory-limit allows more)", text::bytes(taken)),
            Some(free) if free < self.reserve => format!("only {} is left free", text::bytes(free)),
            _ => return None,
        };
        Some(format!("the demo stopped itself before it could use up this machine's memory: {why}"))
    }
}

/// `name` is that of a scenario.
pub fn train(name: &str, training: &Training, memory_limit: Option<u64>, options: Options) -> Result<i32, Error> {
    let scenario = ALL.iter().find(|scenario| scenario.name == name).unwrap_or(&ALL[0]);
    let setup =
        Setup { device: find_device(training.device.unwrap_or_default())?, seed: training.seed.unwrap_or_default() };
    let setting = SessionOptions { program: name.to_owned(), ..SessionOptions::default() };
    let session = Session::launch(Runtime::linked(), SessionConfig::from_env(setting, options, Mode::Demo))?;
    let shortest_step = if session.has_screen() { SHOWN_STEP } else { Duration::ZERO };
    let mut guard = MemoryGuard::new(memory_limit);
    // The guard looks only between steps, so such a scenario gets a limit in its place.
    let needs_limit = scenario.fills_memory && setup.device == Device::Cpu;

    let trained = catch_unwind(AssertUnwindSafe(|| {
        let mut trainer = scenario.trainer(&setup);
        for step in 1..=training.steps.unwrap_or(u64::MAX) {
            let started = Instant::now();
            trainer(session.watch());
            thread::sleep(shortest_step.saturating_sub(started.elapsed()));
            session.step();
            let reason = match step {
                // By now libtorch and our threads have mapped what they need.
                GUARD_EVERY if needs_limit => limit_address_space(guard.limit.min(HOST_ROOM))
                    .err()
                    .map(|error| format!("the demo could not limit its memory: {error}")),
                _ if step.is_multiple_of(GUARD_EVERY) && !needs_limit => guard.reason_to_stop(session.tensor_bytes()),
                _ => None,
            };
            if reason.is_some() || session.watch().stop_requested() {
                return End::new(Ending::Stopped, reason);
            }
        }
        End::default()
    }));
    let code = match trained {
        Ok(end) => session.finish(end).map(|_| 0)?,
        Err(_) => session.fail().map(|_| FAILURE_CODE)?,
    };
    Ok(session.judgement().code(code))
}
