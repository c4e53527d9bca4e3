//! Brings each case's fixes and advice up to date.

use std::collections::BTreeSet;

use leaktop_protocol::command::FixKind;
use leaktop_protocol::event::Language;
use leaktop_protocol::site::{Place, Site};

use super::advice::{self, Circumstances};
use super::case::{Case, Proof};
use super::sources::Sources;
use super::stage::Stage;
use super::{Cases, remedy};
use crate::budget::Budget;
use crate::growth::Measurements;
use crate::holder::Keeping;
use crate::leak::Mechanism;
use crate::safety::Question;
use crate::subject::Subject;

/// What advice is made from.
#[derive(Clone, Copy)]
pub struct Inquiry<'a> {
    pub sites: &'a [Site],
    pub measured: &'a Measurements,
    pub budget: &'a Budget,
    pub language: Language,
}

impl Cases {
    /// Brings the advice and the fixes up to date: of every case, or only of those that wait for a proof.
    pub fn advise(&mut self, inquiry: &Inquiry, are_all_due: bool, subject: &mut dyn Subject) {
        let Inquiry { sites, measured, language, .. } = *inquiry;
        let step = measured.step;
        for case in &mut self.all {
            let is_examined = case.is_confirmed() || case.stage == Stage::Waiting;
            let wants_proof = case.finding.kind.is_graph()
                && match case.proof {
                    Proof::Untried => are_all_due || !case.candidates.is_empty(),
                    Proof::Failed { retry_at, .. } => step >= retry_at && (are_all_due || is_examined),
                    Proof::Holds => false,
                };
            if !(are_all_due || wants_proof || case.finding.advice.is_empty()) {
                continue;
            }
            let mut circumstances = Circumstances {
                language,
                on_accelerator: measured.memory.accelerator_grows(step, measured.span()),
                suspect_line: suspect_line(case.mechanism, sites, &mut self.sources),
                ..Circumstances::default()
            };
            case.candidates.clear();
            if case.finding.kind.is_graph() {
                spare_store(case, inquiry, subject, &mut self.sources);
                find_fixes(case, inquiry, wants_proof, &mut circumstances, subject);
            }
            let change = remedy::change(case, &circumstances);
            case.finding.fixes = if case.proof == Proof::Holds { case.candidates.clone() } else { Vec::new() };
            case.finding.edit = remedy::edit(case, &circumstances);
            case.finding.advice = format!("{} {change}", advice::explanation(case, &circumstances));
            case.finding.change = change;
        }
    }
}

/// A fix acts on all that a finding's lines call. The line that stores a tensor must not spoil it by calling too much.
fn spare_store(case: &mut Case, inquiry: &Inquiry, subject: &dyn Subject, sources: &mut Sources) {
    let delay = |places: &[Place]| {
        Question::new(places, inquiry.sites, Some(case.mechanism), inquiry.measured).delay(FixKind::Detach, subject)
    };
    let has_store = case.switched_at.is_none() && case.finding.sites.len() > case.made.len();
    if has_store && delay(&case.finding.sites).is_err() && delay(&case.made).is_ok() {
        case.spares_store = true;
        case.list_lines(sources);
    }
}

fn find_fixes(
    case: &mut Case,
    inquiry: &Inquiry,
    wants_proof: bool,
    circumstances: &mut Circumstances,
    subject: &mut dyn Subject,
) {
    // The same cache has the casts of the weights, which every step's backward needs.
    if case.keeper().is_some_and(|keeper| keeper.keeping == Keeping::Autocast) {
        return;
    }
    let question = Question::new(&case.finding.sites, inquiry.sites, Some(case.mechanism), inquiry.measured);
    circumstances.feeds_loss = question.delay(FixKind::NoGrad, subject).is_err();
    let delay = question.delay(FixKind::Detach, subject);
    (circumstances.feeds_later_loss, circumstances.is_used_later) = (delay.is_err(), delay != Ok(0));
    case.candidates.extend(delay.is_ok().then_some(FixKind::Detach));
    // Gradients are made inside backward, where grad mode is not ours to switch.
    let can_switch = case.mechanism != Mechanism::GradientCycle;
    case.candidates.extend((!circumstances.feeds_loss && can_switch).then_some(FixKind::NoGrad));
    if wants_proof && !case.candidates.is_empty() && inquiry.budget.allows_work(subject.now(), case.is_confirmed()) {
        case.proof = case.proof_from(question.prove(subject), inquiry.measured.step);
    }
    if let Proof::Failed { doubt, .. } = case.proof {
        circumstances.doubt = Some(doubt).filter(|_| !case.candidates.is_empty());
    }
}

/// The user's line that has what is known to cause this mechanism, so that advice names only what the program does.
fn suspect_line(mechanism: Mechanism, sites: &[Site], sources: &mut Sources) -> Option<advice::Suspect> {
    use advice::Cause::{Context, CreateGraph, Hook, RetainGraph};
    let causes: &[_] = match mechanism {
        Mechanism::GradientCycle => &[CreateGraph],
        Mechanism::HiddenCycle => &[Context, Hook],
        Mechanism::Chain => &[RetainGraph],
        _ => return None,
    };
    let files: BTreeSet<_> = sites.iter().flat_map(|site| &site.stack).map(|line| line.file.as_str()).collect();
    causes.iter().find_map(|&cause| {
        let line = files.iter().find_map(|file| sources.find(file, |text| cause.is_in(text)))?;
        Some(advice::Suspect { cause, line })
    })
}
