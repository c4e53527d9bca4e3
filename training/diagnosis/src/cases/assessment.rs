//! Says what the evidence on some growth amounts to.
//!
//! Only a measurement may find growth harmless. The program's source may choose between a leak and unproven growth,
//! and may stand in the way of an acquittal, but never gives one. So a misread source costs a label, and hides no leak.

use leaktop_protocol::finding::{Growth, Kind};

use super::case::{Case, Proof, Series};
use super::replacement::Finding as Replacement;
use super::stage::{Acquittal, Sign, Stage};
use crate::explain::Mechanism;
use crate::fixes::Doubt;
use crate::holder::{HolderKind, Limit, LimitBasis, Ownership};
use crate::policy::heap::{LARGE_BYTES, LIBRARY_SPANS};
use crate::policy::pace::{LEAST_RATE, THREAT};
use crate::series::{Measurements, weight};

/// What is known of the program as a whole.
#[derive(Clone, Copy)]
pub struct Program<'a> {
    pub measured: &'a Measurements,
    /// Whether it has run backward, or has an optimizer.
    pub trains: bool,
}

impl Case {
    /// Whether no program has a use for what it keeps.
    pub fn is_waste(&self) -> bool {
        let is_stale = self.proof == Proof::Holds || self.outlives_backward;
        !self.is_uncollected()
            && (self.finding.kind == Kind::GraphCycle
                || (self.finding.kind.is_graph() && is_stale)
                || self.mechanism == Mechanism::PinningViews
                || self.holder().is_some_and(|holder| holder.kind.is_waste()))
    }

    /// The stage that the evidence points to, given that it has a trend.
    pub fn assess(&self, program: Program) -> Stage {
        match self.series {
            Series::Described(_) => self.described.0,
            // Growth that is about to fill a memory kills the job, whatever it is for.
            _ if self.rapid.is_some() && self.is_threat => Stage::Leak,
            _ if self.rapid.is_some() => Stage::Suspected,
            _ if self.searched_at.is_none() => self.assess_unsearched(program),
            _ => self.assess_searched(program),
        }
    }

    /// Acquits what needs no holder to be acquitted, which also spares the search for one.
    fn assess_unsearched(&self, program: Program) -> Stage {
        match self.mechanism {
            Mechanism::Gradients => Stage::Harmless(Acquittal::Bounded),
            _ if self.is_too_small() => Stage::Harmless(Acquittal::TooSmall),
            _ if self.is_one_evaluation(program) => Stage::Harmless(Acquittal::Evaluation),
            _ => Stage::Suspected,
        }
    }

    fn assess_searched(&self, program: Program) -> Stage {
        let measured = program.measured;
        let room = if self.series == Series::Sites { measured.room_for_tensors() } else { measured.host_room };
        let room = room.map_or(f64::INFINITY, |room| room as f64);
        if self.is_waste() || self.course.gain() >= room * THREAT {
            return Stage::Leak;
        }
        let is_one_optimizers = self.holder().is_some_and(|holder| holder.kind == HolderKind::OptimizerState);
        let stage = match (self.replacement.finding(), self.open_limit()) {
            _ if self.is_uncollected() => Stage::Harmless(Acquittal::Garbage),
            _ if self.is_too_small() => Stage::Harmless(Acquittal::TooSmall),
            // If the parameters themselves pile up, their state is part of that case.
            _ if self.mechanism == Mechanism::OptimizerState && is_one_optimizers => {
                Stage::Harmless(Acquittal::Bounded)
            }
            (_, Some(limit)) if self.steps_to(limit) * weight(self.rate) > room => return Stage::Leak,
            (_, Some(limit)) if self.is_enforced(limit) && !self.finding.kind.is_graph() => {
                Stage::Harmless(Acquittal::Bounded)
            }
            (Replacement::Replaces, _) => Stage::Harmless(Acquittal::Replaces),
            _ if self.is_one_evaluation(program) && self.may_be_read() => Stage::Harmless(Acquittal::Evaluation),
            (_, Some(limit)) => Stage::Unproven(Sign::Limit(limit)),
            (Replacement::Undecided, _) => Stage::Unproven(Sign::Replacing),
            _ => self.sign(program).map_or(Stage::Leak, Stage::Unproven),
        };
        // A search may come just as a buffer is full. So one that had an excuse must be seen to grow on without it.
        let has_grown_since = Some(self.course.rose_at) > self.searched_at;
        if stage == Stage::Leak && self.stage != Stage::Suspected && !has_grown_since { self.stage } else { stage }
    }

    fn is_too_small(&self) -> bool {
        // Tensors that are known only by their storages are in no count, but each rise keeps at least one.
        let fewest = if self.mechanism.is_many() { 1.0 / self.pace.period.max(1) as f64 } else { 0.0 };
        let rate = Growth { tensors: self.rate.tensors.max(fewest), ..self.rate };
        !self.finding.kind.is_graph() && weight(rate) < LEAST_RATE
    }

    fn is_one_evaluation(&self, program: Program) -> bool {
        let are_results = self.finding.kind == Kind::TensorRetained || self.mechanism == Mechanism::Host;
        are_results && program.trains && self.course.is_untrained() && self.course.evaluations == 1
    }

    fn may_be_read(&self) -> bool {
        self.ownership == Ownership::Unknown || self.holder().is_some_and(|holder| holder.is_read)
    }

    /// The holder's limit, while it has room left. No limit on its entries bounds a chain of graphs.
    fn open_limit(&self) -> Option<Limit> {
        let limit = self.holder()?.limit.filter(|_| self.mechanism != Mechanism::Chain)?;
        let has_moved = limit.basis == LimitBasis::Slots && self.replacement.has_same_length() == Some(false);
        (limit.used < limit.entries && !has_moved).then_some(limit)
    }

    fn is_enforced(&self, limit: Limit) -> bool {
        limit.basis == LimitBasis::Object
            || (limit.basis == LimitBasis::Slots && self.replacement.has_same_length() == Some(true))
    }

    /// The steps from its latest search until the holder reaches `limit`.
    pub fn steps_to(&self, limit: Limit) -> f64 {
        let age = self.searched_at.unwrap_or(0).saturating_sub(self.pace.since) + self.pace.period;
        let per_step = limit.used as f64 / age.max(1) as f64;
        // Entries from before the growth began would make it seem faster. No entry is less than one tensor.
        let per_step = if self.rate.tensors > 0.0 { per_step.min(self.rate.tensors) } else { per_step };
        limit.entries.saturating_sub(limit.used) as f64 / per_step
    }

    fn sign(&self, program: Program) -> Option<Sign> {
        let (holder, measured) = (self.holder(), program.measured);
        // A limit may be tested only now and then, so it counts as passed once the holder is a quarter beyond it.
        let is_passed = |limit: Limit| limit.basis == LimitBasis::Test && 4 * limit.used > 5 * limit.entries;
        if self.ownership == Ownership::Nobody || holder.and_then(|holder| holder.limit).is_some_and(is_passed) {
            return None;
        }
        let is_gathered = self.course.is_untrained() && self.course.evaluations <= 2 && self.may_be_read();
        // A program that has trained, but never through these lines, is not gathering an episode.
        let may_be_episode =
            self.doubt() == Some(Doubt::AwaitsUpdate) && (self.is_differentiated || !measured.has_trained);
        let is_young = measured.step < self.pace.since + LIBRARY_SPANS * measured.span();
        let is_librarys = self.series == Series::Container && holder.is_some_and(|holder| !holder.is_users);
        match (holder.and_then(|holder| holder.upkeep), self.mechanism) {
            (Some(upkeep), _) => Some(Sign::Upkeep(upkeep)),
            (_, Mechanism::GrowingTensor) => Some(Sign::Resized),
            _ if self.finding.kind.is_graph() => {
                let is_awaited = may_be_episode || (self.is_differentiated && self.course.is_untrained());
                (is_awaited && program.trains && self.may_be_read()).then_some(Sign::AwaitsBackward)
            }
            (_, Mechanism::Parameters | Mechanism::OptimizerState) => None,
            _ if is_gathered && (program.trains || holder.is_some()) => Some(Sign::Gathered),
            _ => (is_librarys && is_young && self.course.gain() < LARGE_BYTES).then_some(Sign::Library),
        }
    }

    /// Whether it is garbage that the collector will free.
    pub fn is_uncollected(&self) -> bool {
        self.holder().is_some_and(|holder| holder.kind == HolderKind::Uncollected)
    }
}
