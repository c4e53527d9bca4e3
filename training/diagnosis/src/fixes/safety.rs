//! Says whether a fix would leave training as it is.
//!
//! A backward that has run through a site *refutes* a fix there. That none has is no proof: see `proof.rs`.

use leaktop_protocol::command::FixKind;
use leaktop_protocol::finding::Kind;
use leaktop_protocol::site::{Place, Site, SiteId, list_places};
use rustc_hash::FxHashMap;

use super::proof::{Doubt, Evidence};
use crate::explain::Mechanism;
use crate::policy::fixes::LONGEST_DELAY;
use crate::series::Measurements;
use crate::subject::Subject;

/// The sites of these places, in order.
pub fn covered(places: &[Place], sites: &[Site]) -> Vec<SiteId> {
    // A leak may have thousands of lines, so a site is only tried against the places that it could match.
    let mut by_line: FxHashMap<Option<u32>, Vec<&Place>> = FxHashMap::default();
    places.iter().for_each(|place| by_line.entry(place.file.as_ref().and(place.line)).or_default().push(place));
    let is_covered = |site: &&Site| {
        let lines = site.stack.iter().chain(&site.library).map(|line| Some(line.line)).chain([None]);
        lines.filter_map(|line| by_line.get(&line)).flatten().any(|place| place.covers(site))
    };
    sites.iter().filter(is_covered).map(|site| site.id).collect()
}

/// Is a fix on these places safe?
pub struct Question<'a> {
    places: &'a [Place],
    covered: Vec<SiteId>,
    /// Of the leak there, if one is known.
    mechanism: Option<Mechanism>,
    measured: &'a Measurements,
}

impl<'a> Question<'a> {
    pub fn new(places: &'a [Place], sites: &[Site], mechanism: Option<Mechanism>, measured: &'a Measurements) -> Self {
        Self { places, covered: covered(places, sites), mechanism, measured }
    }

    /// The steps for which the fix must spare a tensor, going by what backward has needed. Or why no delay will do.
    pub fn delay(&self, fix: FixKind, subject: &dyn Subject) -> Result<u64, String> {
        let lag = self.covered.iter().filter_map(|&site| subject.backward_lag(site)).max();
        let keeps_graphs = self.mechanism.is_some_and(|mechanism| mechanism.kind() == Kind::GraphRetained);
        let at = || list_places(self.places);
        match (fix, lag) {
            (_, None) | (FixKind::Detach, Some(0)) => Ok(0),
            (FixKind::NoGrad, Some(_)) => {
                Err(format!("{} feeds the loss: backward runs through it, so no_grad would break training", at()))
            }
            (FixKind::Detach, Some(lag @ ..=LONGEST_DELAY)) if keeps_graphs => Ok(lag),
            (FixKind::Detach, Some(_)) => Err(format!(
                "backward runs through what {} made in earlier steps, so detach would change the gradients",
                at()
            )),
        }
    }

    /// Tries to show that no backward will use the graphs that are kept there.
    pub fn prove(&self, subject: &mut dyn Subject) -> Result<(), Doubt> {
        let leaves = subject.leaves_behind(&self.covered).ok_or(Doubt::Unseen)?;
        let evidence = Evidence {
            leaves: &leaves,
            step: self.measured.step,
            has_trained: self.measured.has_trained,
            is_made_by_backward: self.mechanism == Some(Mechanism::GradientCycle),
        };
        evidence.prove(|| subject.objects()?.optimizers())
    }
}
