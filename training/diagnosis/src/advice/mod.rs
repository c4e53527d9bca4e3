//! Says which fixes could stop each case, and writes its advice.

mod explanation;
pub mod passes;
mod remedy;

use std::collections::BTreeSet;

use leaktop_protocol::command::FixKind;
use leaktop_protocol::event::Language;
use leaktop_protocol::site::{Line, Place, Site};

use self::explanation::{Cause, Circumstances, Suspect};
pub use self::passes::no_grad;
use crate::cases::{Case, Cases, Proof, Series, Sign, Stage};
use crate::explain::Mechanism;
use crate::fixes::Question;
use crate::holder::HolderKind;
use crate::series::Measurements;
use crate::sources::Sources;
use crate::subject::Subject;

/// What advice is made from.
#[derive(Clone, Copy)]
pub struct Adviser<'a> {
    pub sites: &'a [Site],
    pub measured: &'a Measurements,
    pub language: Language,
}

impl Adviser<'_> {
    fn question<'a>(&'a self, places: &'a [Place], case: &Case) -> Question<'a> {
        Question::new(places, self.sites, Some(case.mechanism), self.measured)
    }

    /// Finds the fixes for the graphs that have just been examined, and tries again the proofs that are due.
    pub fn find_fixes(&self, cases: &mut Cases, subject: &mut dyn Subject) {
        for case in cases.all.iter_mut().filter(|case| case.finding.kind.is_graph() && case.series == Series::Sites) {
            case.note_backward(self.measured, subject);
            let is_new = case.finding.change.is_empty();
            let wants_proof = match case.proof {
                Proof::Untried => is_new || !case.candidates.is_empty(),
                Proof::Failed { retry_at, .. } => {
                    self.measured.step >= retry_at && (is_new || case.searched_at.is_some())
                }
                Proof::Holds => false,
            };
            if is_new || wants_proof {
                self.spare_store(case, subject, &mut cases.sources);
                self.find_candidates(case, subject);
                case.forget_advice();
            }
            if wants_proof && !case.candidates.is_empty() {
                case.proof =
                    case.proof_from(self.question(&case.finding.sites, case).prove(subject), self.measured.step);
            }
        }
    }

    /// If including the storing line would make the fix unsafe, only the lines that create the tensors are fixed.
    fn spare_store(&self, case: &mut Case, subject: &dyn Subject, sources: &mut Sources) {
        let is_safe = |places| self.question(places, case).delay(FixKind::Detach, subject).is_ok();
        let has_store = case.switched_at.is_none() && case.finding.sites.len() > case.made.len();
        if has_store && !is_safe(&case.finding.sites) && is_safe(&case.made) {
            case.spares_store = true;
            case.list_lines(sources);
        }
    }

    fn find_candidates(&self, case: &mut Case, subject: &dyn Subject) {
        let question = self.question(&case.finding.sites, case);
        let can_help = |&fix: &FixKind| {
            // Autocast's cache also has the casts of the weights, which every step's backward needs.
            case.holder().is_none_or(|holder| holder.kind != HolderKind::Autocast)
                // Gradients are made inside backward, where grad mode is not ours to switch.
                && (fix, case.mechanism) != (FixKind::NoGrad, Mechanism::GradientCycle)
                && question.delay(fix, subject).is_ok()
        };
        case.candidates = [FixKind::Detach, FixKind::NoGrad].into_iter().filter(can_help).collect();
    }

    /// Writes the advice of the cases that have changed, and of those whose advice counts steps down.
    pub fn advise(&self, cases: &mut Cases, subject: &dyn Subject) {
        for case in cases.all.iter_mut().filter(|case| !case.stage.is_harmless()) {
            if case.finding.change.is_empty() || matches!(case.stage, Stage::Unproven(Sign::Limit(_))) {
                self.write(case, subject, &mut cases.sources);
            }
        }
    }

    fn write(&self, case: &mut Case, subject: &dyn Subject, sources: &mut Sources) {
        let Self { sites, measured, language } = *self;
        if let Series::Described(_) = case.series {
            let (_, explanation, change) = case.described.clone();
            let sentences = [explanation].into_iter().chain(explanation::status(case, measured.step));
            (case.finding.explanation, case.finding.change) = (Vec::from_iter(sentences).join(" "), change);
            return;
        }
        let mut circumstances = Circumstances {
            language,
            step: measured.step,
            on_accelerator: measured.memory.accelerator_grows(measured.step, measured.span()),
            suspect_line: suspect_line(case.mechanism, sites, sources),
            doubt: case.doubt().filter(|_| !case.candidates.is_empty()),
            ..Circumstances::default()
        };
        if case.finding.kind.is_graph() {
            let question = self.question(&case.finding.sites, case);
            let delay = question.delay(FixKind::Detach, subject);
            circumstances.feeds_loss = question.delay(FixKind::NoGrad, subject).is_err();
            circumstances.computes = computes(case, sites);
            // In a program that takes gradients, a plain running total must still not become a new leaf in each step.
            let name = case.holder().map(|holder| holder.name.as_str());
            let is_about_it = |text: &str| delay.is_err() || name.is_some_and(|name| text.contains(name));
            circumstances.takes_gradients =
                first_line(sites, sources, |text| takes_gradients(text) && is_about_it(text)).is_some();
            (circumstances.feeds_later_loss, circumstances.is_used_later) = (delay.is_err(), delay != Ok(0));
        }
        // Within a step nothing can be proven. That the program trains, and never through this line, has to do.
        let is_safe = if case.finding.per_pass { measured.has_trained } else { case.proof == Proof::Holds };
        case.finding.fixes = if is_safe { case.candidates.clone() } else { Vec::new() };
        case.finding.edit = remedy::edit(case, &circumstances);
        case.finding.explanation = explanation::explanation(case, &circumstances);
        case.finding.change = remedy::change(case, &circumstances);
        if let Some(growth) = case.rapid.as_ref().filter(|growth| growth.per_pass) {
            passes::advise(&mut case.finding, growth, language);
        }
    }
}

/// Whether the lines that made a leak do more than the arithmetic that adds it up or stores it.
fn computes(case: &Case, sites: &[Site]) -> bool {
    const ARITHMETIC: [&str; 8] = ["add", "sub", "mul", "div", "copy", "select", "slice", "to"];
    let is_arithmetic = |site: &Site| {
        ARITHMETIC.contains(&site.op.trim_start_matches("aten::").trim_matches('_')) || site.op == "aten::_to_copy"
    };
    let members = case.finding.members.iter().filter_map(|&id| sites.get(id as usize));
    members.filter(|site| case.made.iter().any(|place| place.covers(site))).any(|site| !is_arithmetic(site))
}

/// The user's line that has what is known to cause this mechanism, so that advice names only what the program does.
fn suspect_line(mechanism: Mechanism, sites: &[Site], sources: &mut Sources) -> Option<Suspect> {
    use Cause::{Context, CreateGraph, Hook, RetainGraph};
    let causes: &[_] = match mechanism {
        Mechanism::GradientCycle => &[CreateGraph],
        Mechanism::HiddenCycle => &[Context, Hook],
        Mechanism::Chain => &[RetainGraph],
        _ => return None,
    };
    causes
        .iter()
        .find_map(|&cause| Some(Suspect { cause, line: first_line(sites, sources, |text| cause.is_in(text))? }))
}

fn takes_gradients(text: &str) -> bool {
    ["autograd.grad(", " grad(", "run_backward("].iter().any(|call| text.contains(call))
}

/// The first line that passes a test, in the files that have run operators.
fn first_line(sites: &[Site], sources: &mut Sources, test: impl Fn(&str) -> bool) -> Option<Line> {
    let files: BTreeSet<_> = sites.iter().flat_map(|site| &site.stack).map(|line| line.file.as_str()).collect();
    files.iter().find_map(|file| sources.find(file, &test))
}
