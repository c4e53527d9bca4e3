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
            "If this is validation or other inference, no_grad is missing: run the loop under {}. If a backward is \
             to come, call it every few passes.",
            no_grad(language)
        );
        format!(
            "Within one step, this line keeps the graph of pass after pass, with all that it saved for backward: \
             {pile}. No backward has run through it."
        )
    } else {
        let elsewhere = if growth.memory == "cpu" { "write them to disk" } else { "move them to the CPU" };
        finding.change = format!("Reduce each pass's results to what is needed later, or {elsewhere}.");
        format!("Within one step, this line keeps the tensors of pass after pass: {pile}. They have no graph.")
    };
    finding.explanation = explanation;
}

/// For growth that has fitted after all.
pub fn released(finding: &Finding, growth: &RapidGrowth, is_used: bool, language: Language) -> Note {
    let mut text = format!(
        "{} piled up at {} over {} passes of one step, and was then {}.",
        bytes(growth.gain() as u64),
        finding.places(),
        count(growth.rises),
        if is_used { "used by backward" } else { "given back" },
    );
    if finding.kind.is_graph() && !is_used {
        text += &format!(" No backward used those graphs, so {} would save it.", no_grad(language));
    }
    Note { kind: NoteKind::Released, text, is_minor: is_used || !finding.kind.is_graph() }
}
