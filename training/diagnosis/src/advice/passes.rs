//! What is said of memory that piles up within one step.

use leaktop_protocol::event::Language;
use leaktop_protocol::finding::{Finding, Note, NoteKind};
use leaktop_protocol::text::{bytes, count};

use crate::series::RapidGrowth;

pub fn no_grad(language: Language) -> &'static str {
    match language {
        Language::Rust => "tch::no_grad(|| ...)",
        Language::Python => "`with torch.no_grad():`",
    }
}

/// Replaces advice that speaks of steps.
pub fn advise(finding: &mut Finding, growth: &RapidGrowth, language: Language) {
    let pile = format!("{} after {} passes", bytes(growth.gain() as u64), count(growth.rises));
    let explanation = if finding.kind.is_graph() {
        finding.change = format!(
            "If this is validation or other inference, no_grad is missing: run the loop under {}. If the loop does \
             need backward, call it every few passes.",
            no_grad(language)
        );
        format!(
            "Within one step, this line keeps the autograd graph of one forward pass after another, with its saved \
             tensors: {pile}. No backward has run through these graphs."
        )
    } else {
        let elsewhere = if growth.memory == "cpu" { "write them to disk" } else { "move them to the CPU" };
        finding.change = format!("Reduce each pass's results to what is needed later, or {elsewhere}.");
        format!(
            "Within one step, this line keeps the tensors of one pass after another: {pile}. They have no autograd \
             graph."
        )
    };
    finding.explanation = explanation;
}

/// For growth that has fitted after all.
pub fn released(finding: &Finding, growth: &RapidGrowth, is_used: bool, language: Language) -> Note {
    let mut text = format!(
        "{} accumulated at {} over {} passes of one step, and was then {}.",
        bytes(growth.gain() as u64),
        finding.places(),
        count(growth.rises),
        if is_used { "used by backward" } else { "given back" },
    );
    if finding.kind.is_graph() && !is_used {
        text += &format!(" No backward used those graphs, so {} would save that memory.", no_grad(language));
    }
    Note { kind: NoteKind::Released, text, is_minor: is_used || !finding.kind.is_graph() }
}
