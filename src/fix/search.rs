//! Tries the candidates for one leak after another, and goes round again with each edit that it keeps.

use std::rc::Rc;
use std::time::SystemTime;

use leaktop_patch::{Candidate, Leak, Sources, Survey, Values};
use leaktop_protocol::finding::Finding;
use leaktop_protocol::peak::{PlaceBytes, Role};
use leaktop_protocol::text::{bytes, counted};
use leaktop_view::report::words::finding_line;

use super::attempt::{Attempt, Extent};
use super::files;
use super::growth::{is_same_leak, share_removed};
use super::progress::{Progress, Scale};
use super::proof::{Objection, Repeatability};
use super::runner::{Plan, Runner};
use crate::error::Error;
use crate::stderr::say;

/// Each candidate costs a run of the program.
const MOST_CANDIDATES: usize = 12;
/// An edit that removes this share of a leak is kept at once. Failing that, the best is kept that removes the lesser one.
const CURE: f64 = 0.9;
const HELP: f64 = 0.25;
/// A variable is worth deleting if that takes 1/N off the peak, and at least so many bytes.
const PEAK_PARTS: u64 = 10;
const LEAST_FREED: u64 = 4 << 20;

/// A candidate that was not kept.
pub struct Rejection {
    pub title: String,
    pub objection: Objection,
    /// Its lines, if it cures the leak and nothing but the output speaks against it.
    pub preview: Vec<String>,
}

/// A leak that no edit has cured.
pub struct Remainder {
    pub finding: Finding,
    pub rejections: Vec<Rejection>,
    /// How many candidates were not run, since they would have needed a proof or were too many.
    pub untried: usize,
}

pub struct Search {
    pub runner: Runner,
    pub progress: Progress,
    last_step: Option<u64>,
    began: SystemTime,
    pub original: Rc<Attempt>,
    /// The files with the edits that have been kept, and their run.
    pub sources: Sources,
    pub current: Rc<Attempt>,
    /// Each of those edits, with what it was for.
    pub kept: Vec<String>,
    pub remainders: Vec<Remainder>,
    /// It is found out once there is an edit to try.
    pub repeatability: Option<Rc<Repeatability>>,
}

impl Search {
    /// Runs the program as it is.
    pub fn start(mut runner: Runner, mut progress: Progress, last_step: Option<u64>) -> Result<Self, Error> {
        let (sources, began) = (Sources::default(), SystemTime::now());
        progress.begin("as it is");
        let plan = Plan { sources: &sources, last_step, reference: None };
        let original = Rc::new(runner.run(plan, &mut |board| progress.show(board, Scale::default()))?);
        progress.end(&original.board, Scale::default(), &original.board.headline().0);
        original.board.runs.iter().flat_map(|run| &run.warnings).chain(&original.board.warnings).for_each(say);
        if matches!(original.extent, Extent::Failed(_)) && !runner.is_interrupted() {
            original.last_errors.iter().for_each(|line| say(format!("| {line}")));
            let (title, steps) = (&runner.program.title, counted(original.steps(), "step"));
            return Err(Error::System(format!(
                "{title} fails by itself after {steps}, so no edit can be judged; fix that error, or stop before it \
                 with --steps"
            )));
        }
        let (current, kept, remainders) = (Rc::clone(&original), Vec::new(), Vec::new());
        Ok(Self {
            runner,
            progress,
            last_step,
            began,
            original,
            sources,
            current,
            kept,
            remainders,
            repeatability: None,
        })
    }

    /// Goes on until the program is healthy, nothing more can be done, or leaktop is interrupted.
    pub fn finish(&mut self) -> Result<(), Error> {
        while !self.runner.is_interrupted() {
            let current = Rc::clone(&self.current);
            current.board.runs.iter().try_for_each(|run| files::read(&mut self.sources, run, self.began))?;
            if !self.cure_a_leak(&current)? && !self.lower_the_peak(&current)? {
                break;
            }
        }
        Ok(())
    }

    /// Gives whether an edit was kept.
    fn cure_a_leak(&mut self, current: &Attempt) -> Result<bool, Error> {
        let (is_whole, mut open) = (self.last_step.is_none() || current.extent == Extent::Finished, Vec::new());
        for (run, finding) in current.leaks().into_iter().filter(|(_, finding)| !self.has_given_up_on(finding)) {
            open.push((finding, files::leak(run, finding, is_whole)));
        }
        let values = self.survey(&open)?;
        for (finding, leak) in open {
            // Every rank may have the same leak.
            if !self.has_given_up_on(finding)
                && self.cure(finding, leaktop_patch::candidates(&self.sources, &leak, &values))?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn has_given_up_on(&self, finding: &Finding) -> bool {
        self.remainders.iter().any(|remainder| is_same_leak(&remainder.finding, finding))
    }

    /// Runs the program up to the step at which the leaks were known, to see what their lines keep.
    fn survey(&mut self, open: &[(&Finding, Leak)]) -> Result<Values, Error> {
        let survey = Survey::of(&self.sources, open.iter().map(|(_, leak)| leak));
        let Some(survey) = survey.filter(|_| !self.runner.is_interrupted()) else { return Ok(Values::default()) };
        let known_at = open.iter().try_fold(0, |latest, (finding, _)| Some(latest.max(finding.confirmed_step? + 1)));
        let last_step = known_at.into_iter().chain(self.last_step).min();
        let attempt =
            self.run("looking at the values", Plan { sources: &survey.sources, last_step, reference: None }, None)?;
        // TorchScript, for one, cannot compile a line that reports. The candidates then go by the source alone.
        let has_failed = matches!(attempt.extent, Extent::Failed(_));
        self.conclude(
            &attempt,
            None,
            if has_failed {
                "they could not be read, so each is assumed to be a tensor"
            } else {
                "noted the types of what leaks"
            },
        );
        Ok(if has_failed { Values::default() } else { survey.read(&self.runner.reported_values()) })
    }

    fn run(&mut self, title: &str, plan: Plan, leak: Option<&Finding>) -> Result<Attempt, Error> {
        self.progress.begin(title);
        let scale = Scale { leak, reference: Some(&self.current.board) };
        self.runner.run(plan, &mut |board| self.progress.show(board, scale))
    }

    fn conclude(&self, attempt: &Attempt, leak: Option<&Finding>, result: &str) {
        let result = if self.runner.is_interrupted() { "interrupted" } else { result };
        self.progress.end(&attempt.board, Scale { leak, reference: Some(&self.current.board) }, result);
    }

    fn repeatability(&mut self) -> Result<Rc<Repeatability>, Error> {
        if let Some(known) = &self.repeatability {
            return Ok(Rc::clone(known));
        }
        let (original, sources) = (Rc::clone(&self.original), Sources::default());
        let plan = Plan { sources: &sources, last_step: self.last_step, reference: Some(&original.training) };
        let again = self.run("as it is, again", plan, None)?;
        let found =
            Repeatability::of(&original, &again, self.sources.mention("backward") || self.sources.mention("optim"));
        let result = if let Repeatability::Lacking(why) = &found {
            &format!("no proof is possible: {why}")
        } else {
            "it gives the same results"
        };
        self.conclude(&again, None, result);
        Ok(Rc::clone(self.repeatability.insert(Rc::new(found))))
    }

    /// Runs a candidate, and gives what speaks against it apart from memory. `None` if leaktop is interrupted.
    fn try_out(
        &mut self,
        candidate: &Candidate,
        leak: Option<&Finding>,
    ) -> Result<Option<(Attempt, Option<Objection>)>, Error> {
        let (repeatability, current, sources) =
            (self.repeatability()?, Rc::clone(&self.current), self.sources.with(candidate));
        if self.runner.is_interrupted() {
            return Ok(None);
        }
        let reference = matches!(*repeatability, Repeatability::Exact(..)).then_some(&current.training);
        let attempt =
            self.run(&candidate.title, Plan { sources: &sources, last_step: self.last_step, reference }, leak)?;
        if self.runner.is_interrupted() {
            self.conclude(&attempt, leak, "");
            return Ok(None);
        }
        let objection = repeatability.objection(&current, &attempt, candidate.is_like_a_toggle);
        Ok(Some((attempt, objection)))
    }

    /// Gives whether an edit was kept.
    fn cure(&mut self, finding: &Finding, mut candidates: Vec<Candidate>) -> Result<bool, Error> {
        let offered = candidates.len();
        if offered > 0 && !self.runner.is_interrupted() && matches!(*self.repeatability()?, Repeatability::Lacking(_)) {
            // With no rerun to go by, only what the run itself has shown to be safe is left.
            candidates.retain(|candidate| candidate.is_like_a_toggle && !finding.fixes.is_empty());
        }
        candidates.truncate(MOST_CANDIDATES);
        let (untried, mut rejections) = (offered - candidates.len(), Vec::new());
        let mut best: Option<(f64, Candidate, Attempt)> = None;
        for candidate in candidates {
            let Some((attempt, objection)) = self.try_out(&candidate, Some(finding))? else { return Ok(false) };
            let share = share_removed(finding, &self.current, &attempt);
            let has_graphs = attempt.leaks().iter().any(|(_, it)| it.kind.is_graph() && it.holder == finding.holder);
            let objection = objection
                .or((share < HELP).then_some(Objection::NoEffect))
                .or((candidate.must_cure && has_graphs).then_some(Objection::StillGrows));
            let result = objection
                .as_ref()
                .map_or(format!("it removes {:.0}% of the growth", 100.0 * share), Objection::to_string);
            self.conclude(&attempt, Some(finding), &result);
            if let Some(objection) = objection {
                let would_cure =
                    share >= CURE && matches!(objection, Objection::ChangesOutput(_) | Objection::ChangesFile(_));
                let preview = if would_cure { self.sources.preview(&candidate) } else { Vec::new() };
                rejections.push(Rejection { title: candidate.title, objection, preview });
            } else if best.as_ref().is_none_or(|(most, ..)| share > *most) {
                best = Some((share, candidate, attempt));
                if share >= CURE {
                    break;
                }
            }
        }
        let Some((_, candidate, attempt)) = best else {
            self.remainders.push(Remainder { finding: finding.clone(), rejections, untried });
            return Ok(false);
        };
        self.keep(&candidate, attempt, &format!("for {}", finding_line(finding)));
        Ok(true)
    }

    fn keep(&mut self, candidate: &Candidate, attempt: Attempt, purpose: &str) {
        self.kept.push(format!("{}, {purpose}", candidate.title));
        (self.sources, self.current) = (self.sources.with(candidate), Rc::new(attempt));
    }

    /// Deletes a variable that is dead at the peak. Gives whether an edit was kept.
    fn lower_the_peak(&mut self, current: &Attempt) -> Result<bool, Error> {
        let Some((run, peak)) = current.board.peak_run().and_then(|run| Some((run, run.peak.as_ref()?))) else {
            return Ok(false);
        };
        let least = LEAST_FREED.max(peak.bytes / PEAK_PARTS);
        let is_held = |line: &&PlaceBytes| line.role == Role::Other && line.bytes >= least;
        let places: Vec<_> = peak.sites.iter().filter(is_held).map(|line| line.place.clone()).collect();
        let (lines, callers) = files::lines_and_callers(run, &places);
        for candidate in
            leaktop_patch::deletions(&self.sources, &[lines, callers].concat(), files::script(run).as_deref())
                .into_iter()
                .take(MOST_CANDIDATES)
        {
            if self.runner.is_interrupted() || matches!(*self.repeatability()?, Repeatability::Lacking(_)) {
                break;
            }
            let Some((attempt, objection)) = self.try_out(&candidate, None)? else { break };
            let peaks = current.board.true_peak_bytes().zip(attempt.board.true_peak_bytes());
            let freed = peaks.map_or(0, |(before, after)| before.saturating_sub(after));
            let now_fits = current.extent == Extent::OutOfMemory && attempt.steps() > current.steps();
            let objection = objection.or((freed < least && !now_fits).then_some(Objection::NoEffect));
            let gain =
                if now_fits { "lets the step fit".to_owned() } else { format!("takes {} off the peak", bytes(freed)) };
            self.conclude(&attempt, None, &objection.as_ref().map_or(format!("it {gain}"), Objection::to_string));
            if objection.is_none() {
                self.keep(&candidate, attempt, &format!("which {gain}"));
                return Ok(true);
            }
        }
        Ok(false)
    }
}
