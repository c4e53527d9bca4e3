//! Turns a census into a peak, and a refused request into a post-mortem.

use leaktop_protocol::event::End;
use leaktop_protocol::finding::{Finding, Status};
use leaktop_protocol::peak::{Peak, Role};
use leaktop_protocol::timeline::StepTimeline;

use super::Diagnoser;
use crate::census::Census;
use crate::policy::rapid::FEWEST_RISES;
use crate::post_mortem::{self, Exhaustion, Held, Record};
use crate::series::RapidGrowth;
use crate::subject::Subject;

impl Diagnoser {
    /// The summary of a census.
    pub fn peak(&mut self, census: &Census, subject: &mut dyn Subject) -> Peak {
        self.catch_up_on_sites(subject);
        census.summary(&self.sites, &mut self.cases.sources)
    }

    /// The step around a census, without its device's limit.
    pub fn timeline(&mut self, census: &Census, subject: &mut dyn Subject) -> StepTimeline {
        self.catch_up_on_sites(subject);
        census.complete_timeline(&self.sites)
    }

    /// The growth behind a refused request. `passes` are those of the loop that is under way, with its growth.
    pub fn growth_behind(
        &mut self,
        census: &Census,
        passes: Option<(u64, Option<RapidGrowth>)>,
        subject: &mut dyn Subject,
    ) -> Option<Finding> {
        if self.cases.all.iter().any(|case| case.rapid.is_some() && case.is_confirmed() && case.switched_at.is_none()) {
            return None;
        }
        let in_passes = passes.map(|(rises, growth)| {
            growth.unwrap_or_else(|| {
                let made =
                    census.rows.iter().filter(|row| !row.is_old && matches!(row.role, Role::Activations | Role::Other));
                let rate = made.map(|row| row.bytes).sum::<u64>() as f64 / (rises + 1) as f64;
                let memory = census.device.clone();
                RapidGrowth { memory, per_pass: true, rises, rate, period: 1.0, room: Some(0), seconds: 0.0 }
            })
        });
        let all = in_passes.into_iter().chain(self.rapid.latest.clone());
        let mut all = all.filter(|growth| growth.memory == census.device && growth.rises + 1 >= FEWEST_RISES);
        // The program may yet survive the refusal, so the finding stays out of the store until it has not.
        all.find_map(|growth| {
            let scratch = self.cases.scratch();
            let cases = std::mem::replace(&mut self.cases, scratch);
            self.explain_rapid(&growth, true, subject);
            std::mem::replace(&mut self.cases, cases).all.pop().map(|case| case.finding)
        })
    }

    /// The ending of a job that died of that request, and what was alive. `error` is the fatal error's type and place.
    pub fn post_mortem(
        &mut self,
        exhaustion: Exhaustion,
        error: Option<String>,
        subject: &mut dyn Subject,
    ) -> (End, Peak) {
        let peak = self.peak(&exhaustion.census, subject);
        let (diagnosis, sites) = (self.diagnosis(subject), subject.sites_from(0));
        let feeds_loss = |site| subject.backward_lag(site).is_some();
        let feeds_loss = self.measured.has_trained.then_some(&feeds_loss as _);
        let held = Held::all(&exhaustion.census, &sites, &mut self.cases.sources);
        let (language, do_shapes_vary) = (self.language, self.measured.memory.do_peaks_vary());
        let record = Record { language, diagnosis: &diagnosis, sites: &sites, held, do_shapes_vary, feeds_loss };
        let (end, killer) = post_mortem::explain(&exhaustion, &peak, error, &record);
        self.killer = killer.map(|killer| {
            let confirmed_step = killer.confirmed_step.or(Some(diagnosis.step));
            Finding { status: Status::Growing, confirmed_step, ..killer }
        });
        (end, peak)
    }
}
