//! A step's timeline as the probe takes it, and its completion once the sites' lines are known.

use leaktop_protocol::peak::{Role, Roles};
use leaktop_protocol::site::{Site, SiteId};
use leaktop_protocol::timeline::{Moment, Phase, StepTimeline};

use crate::census::Census;

/// One moment, without the storages that outlast the timeline.
#[derive(Clone, Debug, Default)]
pub struct RawMoment {
    /// The operator's number within the step.
    pub operator: u64,
    /// An optimizer's operators count as forward until their sites are known.
    pub phase: Phase,
    /// The operator.
    pub site: Option<SiteId>,
    /// As in a census's row.
    pub module: Option<(String, String)>,
    /// All that was in use.
    pub in_use: u64,
    /// What was alive then and has died since.
    pub dead: Roles,
}

/// Storages that were alive from some moment on.
#[derive(Clone, Copy, Debug)]
pub struct Lasting {
    /// The index of that moment.
    pub first_moment: usize,
    /// What they are for, as far as that shows without the site's lines.
    pub role: Role,
    /// Where they were made, if that is known.
    pub site: Option<SiteId>,
    /// Of them all.
    pub bytes: u64,
}

/// The step in which a census was taken. It has no moments without the counters.
#[derive(Clone, Debug, Default)]
pub struct RawTimeline {
    /// Counted from 1.
    pub step: u64,
    /// Whether tracing began within the step.
    pub starts_late: bool,
    /// The operators that were traced.
    pub operators: u64,
    /// In order.
    pub moments: Vec<RawMoment>,
    /// In no order.
    pub lasting: Vec<Lasting>,
}

impl RawTimeline {
    pub(crate) fn heap_bytes(&self) -> usize {
        let names =
            self.moments.iter().filter_map(|moment| moment.module.as_ref()).map(|name| name.0.len() + name.1.len());
        self.moments.capacity() * size_of::<RawMoment>()
            + self.lasting.capacity() * size_of::<Lasting>()
            + names.sum::<usize>()
    }
}

impl Census {
    pub(crate) fn complete_timeline(&self, sites: &[Site]) -> StepTimeline {
        let RawTimeline { step, starts_late, operators, ref moments, ref lasting } = self.timeline;
        let in_optimizer =
            |site: Option<SiteId>| site.and_then(|site| sites.get(site as usize)).is_some_and(|it| it.in_optimizer);
        let name = self.module_namer(sites);
        let moment = |raw: &RawMoment| Moment {
            operator: raw.operator,
            phase: if raw.phase == Phase::Forward && in_optimizer(raw.site) { Phase::Optimizer } else { raw.phase },
            site: raw.site,
            module: raw.site.map(|site| name(raw.module.as_ref(), site)).filter(|name| !name.is_empty()),
            roles: raw.dead,
        };
        let mut complete: Vec<_> = moments.iter().map(moment).collect();
        for &Lasting { first_moment, role, site, bytes } in lasting {
            let role = if role == Role::Other && in_optimizer(site) { Role::Optimizer } else { role };
            complete.iter_mut().skip(first_moment).for_each(|moment| moment.roles += (role, bytes));
        }
        for (moment, raw) in complete.iter_mut().zip(moments) {
            moment.roles.unattributed += raw.in_use.saturating_sub(moment.roles.total());
        }
        if step == 1 {
            let is_training = |moment: &Moment| {
                moment.module.is_some() || moment.roles.activations > 0 || moment.phase != Phase::Forward
            };
            let start = complete.iter().position(is_training).unwrap_or(0);
            complete[..start].iter_mut().for_each(|moment| moment.phase = Phase::Setup);
        }
        StepTimeline {
            device: self.device.clone(),
            step,
            starts_late,
            operators,
            moments: complete,
            ..StepTimeline::default()
        }
    }
}
