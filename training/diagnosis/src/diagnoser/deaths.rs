//! Turns a census into a peak, and a refused request into a post-mortem.

use leaktop_protocol::event::End;
use leaktop_protocol::finding::{Finding, Status};
use leaktop_protocol::peak::{Peak, Role};

use super::Diagnoser;
use crate::census::Census;
use crate::conclusions::Conclusions;
use crate::post_mortem::{self, Exhaustion, Record};
use crate::subject::Subject;
use crate::urgent::{Climb, FEWEST_RISES};

impl Diagnoser {
    /// The summary of a census.
    pub fn peak(&mut self, census: &Census, subject: &mut dyn Subject) -> Peak {
        census.summary(self.reviewer.context(subject).sites, &mut self.sources)
    }

    /// Looks for growth behind a refused request. `passes` are those of the loop that is under way, with its climb.
    pub fn last_look(
        &mut self,
        census: &Census,
        passes: Option<(u64, Option<Climb>)>,
        subject: &mut dyn Subject,
    ) -> Option<Finding> {
        if self.urgent.cases.all.iter().any(|case| case.is_confirmed() && case.switched_at.is_none()) {
            return None;
        }
        let in_passes = passes.map(|(rises, climb)| {
            climb.unwrap_or_else(|| {
                let made =
                    census.rows.iter().filter(|row| !row.is_old && matches!(row.role, Role::Activations | Role::Other));
                let rate = made.map(|row| row.bytes).sum::<u64>() as f64 / (rises + 1) as f64;
                Climb {
                    memory: census.device.clone(),
                    per_pass: true,
                    rises,
                    rate,
                    period: 1.0,
                    room: Some(0),
                    seconds: 0.0,
                }
            })
        });
        let climbs = in_passes.into_iter().chain(self.urgent.latest_climb.clone());
        let mut climbs = climbs.filter(|climb| climb.memory == census.device && climb.rises + 1 >= FEWEST_RISES);
        climbs.find_map(|climb| self.urgent.last_look(&climb, &mut self.reviewer.context(subject)))
    }

    /// The ending of a job that died of that request, and what was alive. `error` is the fatal error's type and place.
    pub fn post_mortem(
        &mut self,
        exhaustion: Exhaustion,
        error: Option<String>,
        job: Conclusions,
        subject: &mut dyn Subject,
    ) -> (End, Peak) {
        let peak = self.peak(&exhaustion.census, subject);
        let (diagnosis, sites) = (self.diagnosis_with(job, subject), subject.sites_from(0));
        let feeds_loss = |site| subject.backward_lag(site).is_some();
        let feeds_loss = self.reviewer.measured.has_trained.then_some(&feeds_loss as _);
        let record = Record { language: self.language, diagnosis: &diagnosis, sites: &sites, feeds_loss };
        let (end, killer) = post_mortem::explain(&exhaustion, &peak, error, &record);
        self.killer = killer.map(|killer| {
            let confirmed_step = killer.confirmed_step.or(Some(diagnosis.step));
            Finding { status: Status::Growing, confirmed_step, ..killer }
        });
        (end, peak)
    }
}
