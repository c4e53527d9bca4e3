//! The permanent change to the program: in words, and where one line's edit cures it, as that line.

use leaktop_protocol::event::Language;
use leaktop_protocol::finding::Edit;

use super::explanation::{Cause, Circumstances};
use crate::cases::{Case, Sign, Stage};
use crate::explain::Mechanism;
use crate::holder::{HolderKind, Store};

pub fn change(case: &Case, circumstances: &Circumstances) -> String {
    // Graphs in a buffer are waste all the same.
    if matches!(case.stage, Stage::Unproven(Sign::Limit(_) | Sign::Replacing)) && !case.finding.kind.is_graph() {
        return "No change is needed so far: it looks like a buffer of bounded size.".to_owned();
    }
    let by_holder = case.holder().and_then(|holder| holder.advice());
    by_holder.map_or_else(|| by_mechanism(case, circumstances), |(_, change)| change)
}

fn by_mechanism(case: &Case, circumstances: &Circumstances) -> String {
    let (no_grad, number, copy) = match circumstances.language {
        Language::Rust => ("tch::no_grad(|| ...)", ".double_value(&[])", ".copy()"),
        Language::Python => ("`with torch.no_grad():`", ".item()", ".clone()"),
    };
    let or = if circumstances.feeds_loss { String::new() } else { format!(", or run the line under {no_grad}") };
    let name = case.holder().map(|holder| format!("`{}`", holder.expression));
    let within = name.as_ref().map_or(String::new(), |name| format!(" in {name}"));
    let container = name.as_ref().filter(|_| case.holder().is_some_and(|holder| holder.kind == HolderKind::Container));
    let cause = circumstances.suspect_line.as_ref().map(|suspect| suspect.cause);
    let is_number = store(case).is_some_and(|store| store.takes_number);
    let has_upkeep = case.holder().is_some_and(|holder| holder.upkeep.is_some());
    match (case.mechanism, container) {
        (Mechanism::Chain, _) if circumstances.feeds_later_loss => format!(
            "Truncate the history: replace {} by its .detach() after each backward{}. This changes the gradients.",
            name.as_deref().unwrap_or("the carried tensor"),
            if cause == Some(Cause::RetainGraph) { ", and drop retain_graph=True" } else { "" },
        ),
        (Mechanism::Chain, _) => format!("Carry over a .detach() or a plain number ({number}){within}{or}."),
        (Mechanism::KeptGraphs, _) => format!("Keep a .detach() or a plain number ({number}){within}{or}."),
        (Mechanism::SavedCycle, _) => format!("Write into a {copy} or a .detach() of the tensor{or}."),
        (Mechanism::GradientCycle, _) => match (circumstances.language, cause) {
            (Language::Rust, None) => "Store a .detach() of each gradient.",
            (Language::Rust, _) => {
                "Store a .detach() of each gradient, or drop create_graph if nothing differentiates them."
            }
            (_, None) => "Store a .detach() of each gradient, or call zero_grad() after the last step of each model.",
            _ => "Drop create_graph, use torch.autograd.grad, or call zero_grad() after the last step of each model.",
        }
        .to_owned(),
        (Mechanism::HiddenCycle, _) => match cause {
            Some(Cause::Context) => "Keep tensors with ctx.save_for_backward, not as attributes of ctx.",
            Some(_) => "Let the hook refer to a .detach() of its tensor, or remove it after backward.",
            None => "Give whatever keeps this tensor a .detach() of it.",
        }
        .to_owned(),
        (Mechanism::KeptTensors | Mechanism::PinningViews, _) if is_number => {
            format!("Keep a plain number ({number}){within}, not the tensor.")
        }
        (Mechanism::KeptTensors | Mechanism::Host, Some(name)) if has_upkeep => {
            format!("Make sure that the code which removes entries from {name} runs for every one, or bound it.")
        }
        (Mechanism::KeptTensors | Mechanism::Host, Some(name)) => {
            format!("{name} is never cleared: call `.clear()` once it has been used, or keep only the latest entries.")
        }
        (Mechanism::KeptTensors, None) => {
            format!("Keep a plain number ({number}), keep only the latest few, or remove what refers to the old ones.")
        }
        (Mechanism::PinningViews, _) => format!("Keep a {copy} of the small tensor{within}."),
        (Mechanism::GrowingTensor | Mechanism::Host, _) if name.is_some() => {
            format!("Keep only the part that is still read{within}, or give it a fixed size.")
        }
        (Mechanism::GrowingTensor, _) => "Keep only the part that is still read, in a buffer of fixed size.".to_owned(),
        (Mechanism::Parameters, _) => {
            format!("Build modules once, before the loop, or drop every reference to the old ones{within}.")
        }
        (Mechanism::OptimizerState, _) => {
            format!("Build the optimizer once, before the loop, or drop every reference to the old ones{within}.")
        }
        (Mechanism::Host | Mechanism::Gradients, _) => {
            "Free or bound whatever is allocated with every step or sample.".to_owned()
        }
    }
}

fn store(case: &Case) -> Option<&Store> {
    case.holder()?.store.as_ref()
}

/// The edit of the finding's first line that cures all of it, and leaves training as it is.
pub fn edit(case: &Case, circumstances: &Circumstances) -> Option<Edit> {
    let first = case.finding.source.first()?;
    let store = store(case);
    let template = match store {
        Some(store) if (&store.line.file, store.line.line) == (&first.file, first.line) => store.template.clone()?,
        None if circumstances.language == Language::Rust => rust_template(case.mechanism, &first.text)?,
        _ => return None,
    };
    let after = if template.contains(Store::SLOT) {
        let is_safe = !circumstances.is_used_later && circumstances.doubt.is_none();
        let is_number = store.is_some_and(|store| store.takes_number);
        let method = match case.mechanism {
            _ if case.made.len() > 1 || case.is_merged => return None,
            Mechanism::KeptGraphs if is_safe && is_number => ".item()",
            Mechanism::KeptGraphs if is_safe => ".detach()",
            Mechanism::Chain if is_safe && !circumstances.feeds_loss => ".detach()",
            Mechanism::KeptTensors | Mechanism::PinningViews if is_number => ".item()",
            Mechanism::PinningViews => ".clone()",
            _ => return None,
        };
        let redundant = if method == ".item()" { ".detach()" } else { "" };
        template.replace(&format!("{redundant}{}", Store::SLOT), method).replace(Store::SLOT, method)
    } else if case.mechanism == Mechanism::Parameters {
        // A bounded cache of whole models is hardly better.
        return None;
    } else {
        template
    };
    Some(Edit { file: first.file.clone(), line: first.line, before: first.text.clone(), after })
}

/// Rust's source is not parsed, so this knows only `total += &loss;` and `kept.push(model.forward(&x));`.
fn rust_template(mechanism: Mechanism, text: &str) -> Option<String> {
    let (head, value, tail) = match mechanism {
        Mechanism::Chain => {
            text.strip_suffix(';')?.split_once(" += ").map(|(to, it)| (format!("{to} += "), it, ";"))?
        }
        Mechanism::KeptGraphs => {
            text.strip_suffix(");")?.split_once(".push(").map(|(to, it)| (format!("{to}.push("), it, ");"))?
        }
        _ => return None,
    };
    let value = value.trim_start_matches('&');
    let mut depth = 0;
    let is_call_chain = value.chars().all(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth > 0 || (depth == 0 && (c.is_alphanumeric() || "_.)".contains(c)))
    });
    (is_call_chain && value.starts_with(char::is_lowercase)).then(|| format!("{head}{value}{}{tail}", Store::SLOT))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_chain_of_calls_is_edited_in_rust() {
        let edited = |mechanism, text| rust_template(mechanism, text).map(|text| text.replace(Store::SLOT, "!"));
        assert_eq!(edited(Mechanism::Chain, "total += &loss;").as_deref(), Some("total += loss!;"));
        assert_eq!(
            edited(Mechanism::KeptGraphs, "all.push(net.run(&x, 2));").as_deref(),
            Some("all.push(net.run(&x, 2)!);")
        );
        for text in ["all.push((a, b));", "all.push(&a * 2);", "all.push(Record { a });", "all.push(Some(a));"] {
            assert_eq!(edited(Mechanism::KeptGraphs, text), None, "{text}");
        }
    }
}
