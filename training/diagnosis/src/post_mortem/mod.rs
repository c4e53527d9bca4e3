//! Says what a job that ran out of memory died of.

mod advice;
mod checkpoints;
mod held;
mod message;
mod refusal;
mod savings;

use leaktop_protocol::event::{DeviceSample, End, Ending, Language};
use leaktop_protocol::finding::{Diagnosis, Finding, Kind, Status};
use leaktop_protocol::peak::{Cause, Oom, Peak, Role};
use leaktop_protocol::site::{Place, Site, SiteId};
use leaktop_protocol::text::bytes;

pub(crate) use self::held::Held;
pub use self::message::Figures;
pub use self::refusal::{Memory, Refusal};
use crate::census::{Census, Row};

/// A leak, or memory outside, is the cause once it has 1/N of all that was wanted.
const LEAK_PARTS: u64 = 5;
const OUTSIDE_PARTS: u64 = 4;
/// Some pieces are always too small to use, so fragmentation, or the private pools, must have this part.
const FRAGMENTED_PARTS: u64 = 10;
/// A model that leaves less than this part of the memory leaves too little for any batch.
const MODEL_LEAVES: u64 = 16;

/// A leak that was found late may have this many times what was seen of it.
const UNTRACED_PARTS: u64 = 4;

/// The steps that were not traced.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Untraced {
    /// There are none.
    #[default]
    None,
    /// Some before the step of the death.
    Earlier,
    /// That step too, or its beginning. The census has the rows of this step instead, if they say more.
    Fatal(Option<u64>),
}

impl Untraced {
    fn caveat(self) -> String {
        match self {
            Self::None => String::new(),
            Self::Earlier => " Memory that was allocated in steps that were not traced is unattributed.".to_owned(),
            Self::Fatal(None) => {
                " That step was not traced from its start, so what it allocated earlier is unattributed.".to_owned()
            }
            Self::Fatal(Some(step)) => format!(
                " That step was not traced, so the breakdown shown is that of the peak in step {step}, and the rest \
                 is unattributed."
            ),
        }
    }
}

/// How things stood when a request was refused.
#[derive(Clone, Debug, Default)]
pub struct Exhaustion {
    /// What was alive.
    pub census: Census,
    /// The allocator and the driver.
    pub device: DeviceSample,
    /// The process's resident memory.
    pub rss: Option<u64>,
    /// Growth that had been too quick to be called.
    pub pile: Option<Finding>,
    /// What the census lacks.
    pub untraced: Untraced,
    /// What the allocator's error says.
    pub figures: Figures,
    /// Whether the program was still handling an earlier refusal.
    pub is_retry: bool,
}

/// What is known of the run besides.
pub(crate) struct Record<'a> {
    pub language: Language,
    pub diagnosis: &'a Diagnosis,
    pub sites: &'a [Site],
    pub held: Vec<Held>,
    /// Whether the steps' peaks have kept changing, as they do when batches differ in shape.
    pub do_shapes_vary: bool,
    /// Whether backward has run the nodes of a site. `None` if it has never run at all.
    pub feeds_loss: Option<&'a dyn Fn(SiteId) -> bool>,
}

/// The figures from which the cause follows, in bytes.
struct Death<'a> {
    language: Language,
    peak: &'a Peak,
    requested: Option<u64>,
    /// The most that tensors could have had.
    capacity: u64,
    /// Reserved and free outside private pools, although the cache had been emptied.
    fragmented: u64,
    /// Reserved and free in private pools.
    pooled: u64,
    /// What others had that tensors could else have had, and this process's part of it.
    outside: u64,
    own_outside: Option<u64>,
    /// The gradients and optimizer state that were yet to be made.
    to_come: [u64; 2],
    in_optimizer: bool,
    /// The largest leak, and what it had.
    leak: Option<(&'a Finding, u64)>,
    /// The activations that no backward will use, and the line that made most of them.
    unused_graphs: Option<(Place, u64)>,
    /// The activations in single precision.
    float32_activations: u64,
    /// What one layer hands to the next.
    layer_output: u64,
    held: &'a [Held],
    is_retry: bool,
    do_shapes_vary: bool,
}

/// The ending, and the finding that caused it. `error` is the fatal error's type and place.
pub(crate) fn explain(
    exhaustion: &Exhaustion,
    peak: &Peak,
    error: Option<String>,
    record: &Record,
) -> (End, Option<Finding>) {
    let death = Death::new(exhaustion, peak, record);
    let cause = death.cause();
    let (clause, advice) = death.words(cause);
    let reason = format!(
        "{} ran out of memory in step {}{}, with {} in use{}.{} The cause is {clause}.{} {advice}",
        if peak.device == "cpu" { "The host" } else { &peak.device },
        peak.step,
        peak.site.as_ref().map_or(String::new(), |site| format!(", at {site}")),
        bytes(peak.bytes),
        death.requested.map_or(String::new(), |request| format!(" and {} more requested", bytes(request))),
        error.map_or(String::new(), |error| format!(" The fatal error was {error}.")),
        exhaustion.untraced.caveat(),
    );
    let oom = Oom { cause, device: peak.device.clone(), requested: death.requested, advice, kills: None };
    let killer = death.leak.filter(|_| cause == Cause::Leak).map(|leak| leak.0.clone());
    (End { oom: Some(oom), ..End::new(Ending::OutOfMemory, Some(reason)) }, killer)
}

/// What a finding had piled up.
fn leaked(finding: &Finding, Exhaustion { census, untraced, .. }: &Exhaustion, peak: &Peak) -> u64 {
    let by_rate = (finding.growth_per_step.bytes * census.step.saturating_sub(finding.since_step) as f64) as u64;
    if finding.kind == Kind::HostGrowth {
        return if census.device == "cpu" { by_rate } else { 0 };
    }
    if finding.kind == Kind::DeviceGrowth {
        return if census.device == "cpu" { 0 } else { by_rate };
    }
    // A leak shares its sites with the step's own tensors.
    let is_leaked = |row: &&Row| finding.members.contains(&row.site) && (row.is_old || finding.per_pass);
    let counted: u64 = census.rows.iter().filter(is_leaked).map(|row| row.bytes).sum();
    // It has gone on through the steps that were not traced, and may have begun long before the first that was.
    let has_more = counted > 0 && *untraced != Untraced::None;
    counted + if has_more { peak.roles.unattributed.min(by_rate.max(UNTRACED_PARTS * counted)) } else { 0 }
}

fn unused_graphs(census: &Census, record: &Record) -> Option<(Place, u64)> {
    let feeds_loss = record.feeds_loss?;
    let activations = || census.rows.iter().filter(|row| row.role == Role::Activations && !row.is_old);
    // A custom Function's inner operators have no nodes, so one site that is used speaks for its whole pass.
    activations().all(|row| !feeds_loss(row.site)).then_some(())?;
    let site = record.sites.get(activations().max_by_key(|row| row.bytes)?.site as usize)?;
    Some((site.place(), activations().map(|row| row.bytes).sum()))
}

impl<'a> Death<'a> {
    fn new(exhaustion: &'a Exhaustion, peak: &'a Peak, record: &'a Record<'a>) -> Self {
        let Exhaustion { census, device, rss, pile, figures, .. } = exhaustion;
        let (reserved, allocated) = (device.reserved.unwrap_or(peak.bytes), device.allocated.unwrap_or(peak.bytes));
        let by_message = figures.free.map(|free| (reserved + free).min(figures.allowed.unwrap_or(u64::MAX)));
        let with_pools = by_message.unwrap_or(allocated + device.room.unwrap_or(0)).max(reserved);
        let unused = reserved.saturating_sub(allocated);
        let pooled = figures.free_in_pools.unwrap_or(0).min(unused);
        let outside = match figures.total.or(device.total.filter(|_| device.used.is_some())) {
            _ if peak.device == "cpu" => rss.unwrap_or(0).saturating_sub(peak.bytes),
            Some(total) if figures.free.is_some() => {
                total.min(figures.allowed.unwrap_or(total)).saturating_sub(with_pools)
            }
            _ => device.other().unwrap_or(0),
        };
        let Diagnosis { findings, suspects, .. } = record.diagnosis;
        let leaks = findings.iter().chain(pile).chain(suspects).filter(|leak| leak.status != Status::Stopped);
        let in_optimizer =
            census.site.and_then(|site| record.sites.get(site as usize)).is_some_and(|site| site.in_optimizer);
        let unused_graphs = unused_graphs(census, record);
        let trains = in_optimizer || (peak.roles.activations + peak.roles.gradients > 0 && unused_graphs.is_none());
        let is_float32_activation = |row: &&Row| {
            row.role == Role::Activations && row.shape.as_ref().is_some_and(|it| it.starts_with("float32"))
        };
        let gradients = if in_optimizer { 0 } else { census.trained_bytes.saturating_sub(peak.roles.gradients) };
        Self {
            language: record.language,
            peak,
            requested: figures.requested,
            capacity: with_pools - pooled,
            fragmented: unused - pooled,
            pooled,
            outside,
            own_outside: device.process.map(|process| process.saturating_sub(reserved)),
            to_come: if trains { [gradients, census.state_to_come] } else { [0, 0] },
            in_optimizer,
            leak: leaks.map(|leak| (leak, leaked(leak, exhaustion, peak))).rev().max_by_key(|leak| leak.1),
            unused_graphs,
            float32_activations: census.rows.iter().filter(is_float32_activation).map(|row| row.bytes).sum(),
            layer_output: checkpoints::output_bytes(census),
            held: &record.held,
            is_retry: exhaustion.is_retry,
            do_shapes_vary: record.do_shapes_vary,
        }
    }

    /// At least this much was needed.
    fn wanted(&self) -> u64 {
        self.requested.map_or(self.capacity.max(self.peak.bytes), |request| self.peak.bytes.saturating_add(request))
    }

    /// What does not depend on the batch.
    fn fixed(&self) -> u64 {
        let roles = &self.peak.roles;
        roles.parameters + roles.gradients + roles.optimizer + self.to_come.iter().sum::<u64>()
    }

    /// Whether what failed was the making of a weight, or the optimizer's own work.
    fn is_building(&self) -> bool {
        let roles = &self.peak.roles;
        let is_weight_sized = |request| {
            self.peak.tensors.iter().any(|known| known.role == Role::Parameters && 4 * known.bytes >= request)
        };
        let is_all_weights = roles.activations == 0 && 2 * roles.parameters > self.peak.bytes.max(self.capacity / 2);
        (self.in_optimizer && 2 * self.fixed() > self.peak.bytes)
            || (self.peak.step == 1 && is_all_weights && self.requested.is_none_or(is_weight_sized))
    }

    fn cause(&self) -> Cause {
        let (wanted, whole) = (self.wanted(), self.capacity + self.outside);
        let leaked = self.leak.map_or(0, |leak| leak.1);
        let needed = wanted.max(self.fixed());
        let is_fragmented = self.fragmented > self.capacity / FRAGMENTED_PARTS && wanted <= self.capacity;
        let is_pooled = self.pooled > self.fragmented.max(self.outside).max(self.capacity / FRAGMENTED_PARTS)
            && needed <= self.capacity + self.pooled;
        // The interpreter and libtorch themselves are a large part of a small process.
        let is_crowded_out = self.peak.device != "cpu" || self.outside > OUTSIDE_PARTS * needed;
        if leaked >= wanted / LEAK_PARTS && leaked >= self.fragmented && leaked > 0 {
            Cause::Leak
        } else if is_pooled {
            Cause::PrivatePools
        } else if self.outside > whole / OUTSIDE_PARTS && needed <= whole && is_crowded_out {
            Cause::Outside
        } else if self.fixed() > self.capacity - self.capacity / MODEL_LEAVES || (self.is_building() && !is_fragmented)
        {
            Cause::ModelTooLarge
        } else if is_fragmented {
            Cause::Fragmentation
        } else {
            Cause::StepTooLarge
        }
    }
}
