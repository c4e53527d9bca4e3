//! Tells a death by memory from other endings, and gathers the evidence on it.

use leaktop_diagnosis::post_mortem::{Exhaustion, Figures, Memory, Refusal};
use leaktop_protocol::event::{End, Ending, Event};
use leaktop_protocol::failure::ErrorType;
use leaktop_protocol::site::SiteId;
use leaktop_protocol::timeline::StepTimeline;

use super::Engine;
use super::peaks::census_now;
use crate::gate;
use crate::observer::loops::Round;
use crate::observer::meter::Moment;
use crate::shim::Device;
use crate::system::host;

const ROOT_HAS_NO_GRAPH: &str = "does not have a grad_fn";

/// Whether the program died because it called backward on a tensor with no history.
pub fn is_refused_backward(end: &End) -> bool {
    end.errors.iter().any(|error| error.text.contains(ROOT_HAS_NO_GRAPH))
}

fn memory_of(device: Device) -> Memory {
    if device == Device::HOST { Memory::Host } else { Memory::Device }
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
        let usage = meter.all().into_iter().find(|usage| usage.device == device);
        let in_use = usage.map_or(0, |usage| usage.now);
        self.catch_up();
        let mut census = census_now(&self.process, device, moment, in_use);
        let mut sample = self.devices.accelerator(device, census.bytes);
        census.bytes = sample.requested.unwrap_or(census.bytes);
        if device == Device::HOST {
            sample.room = host::host_free();
        }
        // The graphs cannot be followed from inside backward, but no pile is being added to there.
        let passes = round.filter(|_| !gate::is_inside()).map(|round| (round.passes, self.passes.growth_of(round)));
        let pile = self.diagnoser.growth_behind(&census, passes, &mut self.process);
        let rss = host::rss();
        let untraced = self.complete(&mut census, device);
        self.refusal =
            Some((device, Exhaustion { census, device: sample, rss, pile, untraced, ..Exhaustion::default() }));
    }

    /// Only the error that ended the program counts. One that it caught and survived is no ending.
    pub(super) fn explain(&mut self, mut end: End) -> End {
        let errors = std::mem::take(&mut end.errors);
        if !end.ended.is_death() {
            return end;
        }
        let unnoted = self.process.observer.out_of_memory.check();
        let noted = self.refusal.as_ref().map(|(device, _)| *device);
        // A tch program that returns an operator's error shows us none, and the probe has judged that ending already.
        let presumed = Refusal { memory: Memory::Device, figures: Figures::default() };
        let refusal = Refusal::among(&errors, unnoted.or(noted).map(memory_of));
        let Some(Refusal { memory, figures }) = refusal.or((end.ended == Ending::OutOfMemory).then_some(presumed))
        else {
            return end;
        };
        end.ended = Ending::OutOfMemory;
        let is_there = |device: &Device| memory_of(*device) == memory;
        // Compiled code and unwatched optimizers fail in no operator. Python's traceback still holds most of the step.
        let failed_later = unnoted.filter(is_there).is_some() || noted.filter(is_there).is_none();
        if failed_later {
            let busiest = self.process.observer.meter.busiest().map(|usage| usage.device);
            // CuPy may have filled a device that libtorch has never used, and of which there is nothing to tell.
            let Some(device) = [unnoted, busiest, Some(Device::HOST)].into_iter().flatten().find(is_there) else {
                return end;
            };
            self.note_refusal(device, None, None);
        }
        let Some((_, exhaustion)) = self.refusal.take() else { return end };
        let is_retry = errors.iter().any(|error| error.kind == ErrorType::HandledRefusal);
        let exhaustion = Exhaustion { figures, is_retry, ..exhaustion };
        // A step that was traced only from its failure on says less than the timeline of the last peak.
        if exhaustion.census.timeline.moments.len() > 1 {
            let limit = exhaustion.device.room.map(|room| exhaustion.census.bytes + room);
            let timeline = self.diagnoser.timeline(&exhaustion.census, &mut self.process);
            self.send_timeline(StepTimeline { limit, has_failed: true, failed_later, ..timeline });
        }
        let (end, peak) = self.diagnoser.post_mortem(exhaustion, end.reason, &mut self.process);
        self.outbox.send(Event::Peak(Box::new(peak)));
        end
    }
}
