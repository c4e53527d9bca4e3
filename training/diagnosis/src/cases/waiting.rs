//! Tells a pile that is being gathered for a purpose from a leak.
//!
//! An evaluation's predictions, a generation's cache and an episode's graphs grow just as a leak does, for as long as
//! they last. What differs is who holds them, and whether anything is trained meanwhile.

use leaktop_protocol::event::Counts;

use super::Cases;
use super::case::{Case, Proof};
use super::stage::Stage;
use crate::growth::Measurements;
use crate::holder::{Holder, Lifespan};
use crate::leak::Mechanism;
use crate::policy::pace::{REVIEW_EVERY, THREAT};
use crate::snapshot::Snapshot;
use crate::subject::Subject;

/// What the program is doing while a case grows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setting {
    /// Next to nothing has been trained since the growth began.
    is_untrained: bool,
    /// It is a training program all the same.
    trains: bool,
    /// Backward goes through the whole of the graph, and it is kept nevertheless.
    outlives_backward: bool,
    /// Little room is left beside the pile.
    threatens: bool,
}

/// Why lasting growth is not called a leak yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Round,
    Call,
    Evaluation,
    Replaced,
}

impl Setting {
    pub fn of(case: &Case, measured: &Measurements, trains: bool, subject: &dyn Subject) -> Self {
        let (since, step) = (case.finding.since_step, measured.step);
        let lag = case.culprits.iter().filter_map(|&site| subject.backward_lag(site)).max();
        let on_device = !case.is_on_heap() && measured.memory.accelerator_grows(step, measured.span());
        let room = if on_device { measured.device_room } else { measured.host_room };
        Self {
            is_untrained: match case.stage {
                Stage::Waiting if case.wait != Some(Wait::Round) => !measured.training.has_resumed(since),
                _ => measured.training.is_paused(since, step),
            },
            trains,
            // An episode's backward also goes through all of it, but only once.
            outlives_backward: measured.training.has_resumed(since)
                && lag.is_some_and(|lag| since + lag + REVIEW_EVERY >= step)
                && case.stage != Stage::Waiting,
            threatens: room.is_some_and(|room| case.level.most_bytes() >= room.saturating_mul(THREAT)),
        }
    }

    pub fn has_room(self) -> bool {
        !self.threatens
    }

    pub fn wait(self, case: &Case) -> Option<Wait> {
        let is_waste = case.finding.kind.is_graph() && (case.proof == Proof::Holds || self.outlives_backward);
        if self.threatens || is_waste || case.holder == Holder::Nobody {
            return None;
        }
        let may_be_used = case.keeper().is_none_or(|keeper| keeper.is_read);
        let is_replaced = case.keeper().is_some_and(|keeper| keeper.is_replaced);
        match case.keeper().map_or(Lifespan::Program, |keeper| keeper.lifespan) {
            _ if is_replaced && case.mechanism == Mechanism::GrowingTensor => Some(Wait::Replaced),
            Lifespan::Round => Some(Wait::Round),
            Lifespan::Call if self.is_untrained && may_be_used => Some(Wait::Call),
            _ => (self.is_untrained && self.trains && may_be_used).then_some(Wait::Evaluation),
        }
    }
}

impl Cases {
    /// Takes out the waiting cases whose memory is gone, by a look that needs no further step.
    pub fn take_released(&mut self, subject: &mut dyn Subject) -> Vec<Case> {
        let waits = |on_heap| self.all.iter().any(|case| case.stage == Stage::Waiting && case.is_on_heap() == on_heap);
        let snapshot = waits(false).then(|| subject.snapshot()).flatten();
        let objects = subject.objects().filter(|_| waits(true));
        let growers = objects.map(|objects| objects.inventory(0));
        let is_released = |case: &mut Case| match (&snapshot, &growers) {
            _ if case.stage != Stage::Waiting => false,
            (Some(snapshot), _) if !case.is_on_heap() => {
                case.level.set(alive(case, snapshot));
                case.level.is_given_back()
            }
            (_, Some(growers)) if case.keeper().is_some() => {
                !growers.iter().filter_map(|grower| grower.keeper.as_ref()).any(|keeper| case.is_held_by(keeper))
            }
            _ => false,
        };
        self.all.extract_if(.., is_released).collect()
    }
}

fn alive(case: &Case, snapshot: &Snapshot) -> Counts {
    let is_member = |site| case.finding.members.binary_search(site).is_ok();
    Counts {
        tensors: snapshot.tensors.iter().filter(|tensor| is_member(&tensor.site)).count() as u64,
        nodes: snapshot.nodes.iter().filter(|node| is_member(&node.site)).count() as u64,
        bytes: snapshot.storages.iter().filter(|storage| is_member(&storage.site)).map(|storage| storage.bytes).sum(),
    }
}
