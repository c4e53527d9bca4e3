//! Tells a death by memory from other endings, and gathers the evidence on it.

use leaktop_diagnosis::post_mortem::Exhaustion;
use leaktop_protocol::event::{End, Ending, Event};
use leaktop_protocol::site::SiteId;

use super::Engine;
use super::peaks::census_now;
use crate::gate;
use crate::observer::loops::Round;
use crate::observer::meter::Moment;
use crate::shim::Device;
use crate::system::host;

/// libtorch's errors have no type that crosses into Rust, so they are known by their messages.
const DEVICE_IS_FULL: &str = "out of memory";
const HOST_IS_FULL: [&str; 4] = ["can't allocate memory", "MemoryError", "bad_alloc", "Cannot allocate memory"];
const ROOT_HAS_NO_GRAPH: &str = "does not have a grad_fn";

fn failed_with(end: &End, message: &str) -> bool {
    end.ended == Ending::Failed && end.reason.as_ref().is_some_and(|reason| reason.contains(message))
}

/// Whether the program died because it called backward on a tensor with no history.
pub fn is_refused_backward(end: &End) -> bool {
    failed_with(end, ROOT_HAS_NO_GRAPH)
}

impl Engine {
    /// Takes the evidence on a refused request, before unwinding frees the step's tensors.
    pub(super) fn note_refusal(&mut self, device: Device, site: Option<SiteId>, round: Option<Round>) {
        self.refusal = None;
        if !self.spare.make_room() {
            return;
        }
        let moment = Moment { step: self.process.ledger.step(), site, in_optimizer: false };
        let meter = &self.process.observer.meter;
        meter.read_all(moment);
        let standing = meter.all().into_iter().find(|standing| standing.device == device);
        let (in_use, most) = standing.map_or((0, 0), |standing| (standing.now, standing.step_peak));
        self.catch_up();
        let mut census = census_now(&self.process, device, moment, in_use);
        let mut sample = self.devices.accelerator(device, census.bytes);
        census.bytes = sample.requested.unwrap_or(census.bytes);
        if device == Device::HOST {
            sample.room = host::host_free();
        }
        // The graphs cannot be followed from inside backward, but no pile is being added to there.
        let passes = round.filter(|_| !gate::is_inside()).map(|round| (round.passes, self.piles.climb_of(round)));
        let pile = self.diagnoser.last_look(&census, passes, &mut self.process);
        let rss = host::rss();
        let untraced = self.complete(&mut census, most, rss);
        self.refusal = Some((device, Exhaustion { census, device: sample, rss, pile, untraced }));
    }

    /// Only the error that ended the program counts. One that it caught and survived is no ending.
    pub(super) fn explain(&mut self, end: End) -> End {
        let is_device = end.ended == Ending::OutOfMemory || failed_with(&end, DEVICE_IS_FULL);
        if !is_device && !HOST_IS_FULL.iter().any(|message| failed_with(&end, message)) {
            return end;
        }
        // Compiled code and unwatched optimizers fail in no operator. Python's traceback still holds most of the step.
        let is_noted = self.refusal.as_ref().is_some_and(|(device, _)| (*device != Device::HOST) == is_device);
        let unnoted = self.process.observer.out_of_memory.check().filter(|_| is_device);
        let busiest = self.process.observer.meter.busiest().map(|standing| standing.device).filter(|_| is_device);
        if unnoted.is_some() || !is_noted {
            self.note_refusal(unnoted.or(busiest).unwrap_or(Device::HOST), None, None);
        }
        let Some((_, exhaustion)) = self.refusal.take() else { return End { ended: Ending::OutOfMemory, ..end } };
        let (end, peak) = self.diagnoser.post_mortem(exhaustion, end.reason, self.job.conclusions(), &mut self.process);
        self.outbox.send(Event::Peak(Box::new(peak)));
        end
    }
}
