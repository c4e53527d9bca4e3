//! The permanent change to the program: in words, and where one line's edit cures it, as that line.

use leaktop_protocol::event::Language;
use leaktop_protocol::finding::Edit;

use super::explanation::{Cause, Circumstances};
use super::no_grad;
use crate::cases::{Case, Sign, Stage};
use crate::explain::Mechanism;
use crate::holder::{Holder, HolderKind, Store, Upkeep};

pub fn change(case: &Case, circumstances: &Circumstances) -> String {
    // Graphs in a buffer are waste all the same.
    if matches!(case.stage, Stage::Unproven(Sign::Limit(_) | Sign::Replacing)) && !case.finding.kind.is_graph() {
        return "No change is needed so far: it looks like a buffer of bounded size.".to_owned();
    }
    let by_holder = case.holder().and_then(|holder| holder.advice());
    by_holder.map_or_else(|| by_mechanism(case, circumstances), |(_, change)| change)
}

fn by_mechanism(case: &Case, circumstances: &Circumstances) -> String {
    let (number, copy, new_leaf) = match circumstances.language {
        Language::Rust => (".double_value(&[])", ".copy()", ".detach().set_requires_grad(true)"),
        Language::Python => (".item()", ".clone()", ".detach().requires_grad_()"),
    };
    let or = or_no_grad(case, circumstances);
    let name = case.holder().map(|holder| format!("`{}`", holder.expression));
    let within = name.as_ref().map_or(String::new(), |name| format!(" in {name}"));
    let container = case.holder().filter(|holder| holder.kind == HolderKind::Container);
    let cause = circumstances.suspect_line.as_ref().map(|suspect| suspect.cause);
    let is_number = store(case).is_some_and(|store| store.takes_number);
    let detach = if circumstances.takes_gradients { new_leaf } else { ".detach()" };
    match (case.mechanism, container) {
        (Mechanism::Chain, _) if circumstances.feeds_later_loss => format!(
            "Truncate the history: after each backward, replace each tensor that is carried over{within} by its \
             {detach}{}. This changes any gradient that has come through earlier steps.",
            if cause == Some(Cause::RetainGraph) { ", and drop retain_graph=True" } else { "" },
        ),
        (Mechanism::Chain, _) => format!("Carry over tensor{detach} instead of the tensor itself{within}{or}."),
        (Mechanism::KeptGraphs, _) if is_needed_by_backward(case, circumstances) => format!(
            "Backward runs through what is kept{within}, so detaching it there would break that. Drop the entries \
             once the backward that needs them has run."
        ),
        (Mechanism::KeptGraphs, _) if is_number => format!("Keep a plain number ({number}){within}{or}."),
        (Mechanism::KeptGraphs, _) => format!(
            "Keep tensor.detach() instead of the tensor itself{within}{or}.{}",
            match has_limit(case) {
                true => "",
                false =>
                    " That frees the graphs. The tensors themselves still add up, so keep only what is read later.",
            }
        ),
        (Mechanism::SavedCycle, _) => {
            format!("Write into tensor{copy} or tensor.detach() instead of the tensor itself{or}.")
        }
        (Mechanism::GradientCycle, _) => match (circumstances.language, cause) {
            (Language::Rust, None) => "Store grad.detach() instead of each gradient.",
            (Language::Rust, _) => {
                "Store grad.detach() instead of each gradient, or drop create_graph if nothing differentiates them."
            }
            (_, None) => {
                "Store grad.detach() instead of each gradient, or call zero_grad() after the last step of each model."
            }
            _ => "Drop create_graph, use torch.autograd.grad, or call zero_grad() after the last step of each model.",
        }
        .to_owned(),
        (Mechanism::HiddenCycle, _) => match cause {
            Some(Cause::Context) => "Keep tensors with ctx.save_for_backward, not as attributes of ctx.",
            Some(_) => "Make the hook refer to its tensor through a weakref, or remove the hook after backward.",
            None => "Give tensor.detach() to whatever keeps this tensor.",
        }
        .to_owned(),
        (Mechanism::KeptTensors | Mechanism::PinningViews, _) if is_number => {
            format!("Keep a plain number ({number}){within}, not the tensor.")
        }
        (Mechanism::KeptTensors | Mechanism::Host, Some(container)) => for_container(container),
        (Mechanism::KeptTensors, None) => {
            format!("Keep only what is read later, such as a plain number ({number}), and drop the rest{within}.")
        }
        (Mechanism::PinningViews, _) => format!("Keep a {copy} of the small tensor{within}."),
        (Mechanism::GrowingTensor | Mechanism::Host, _) if name.is_some() => {
            format!("Keep only the part that is still read{within}, or give it a fixed size.")
        }
        (Mechanism::GrowingTensor, _) => "Keep only the part that is still read, in a buffer of fixed size.".to_owned(),
        (Mechanism::Parameters, _) => format!(
            "Drop each module{within} when it is no longer needed. If the loop is meant to keep training the same \
             modules, create them only in its first iteration."
        ),
        (Mechanism::OptimizerState, _) => format!(
            "Drop each optimizer{within} when it is no longer needed. If they all train the same parameters, one \
             optimizer is enough."
        ),
        (Mechanism::Host | Mechanism::Gradients, _) => {
            "Free or limit whatever is allocated with every step or sample.".to_owned()
        }
    }
}

/// What may be dropped from a container depends on what the program does with it.
fn for_container(holder: &Holder) -> String {
    let name = format!("`{}`", holder.expression);
    match holder {
        Holder { upkeep: Some(Upkeep::LookedUp), .. } => {
            format!("If its keys do not repeat, give {name} a maximum size.")
        }
        Holder { upkeep: Some(_), .. } => {
            format!(
                "Make sure that the code which removes entries from {name} runs for every entry, or limit its size."
            )
        }
        Holder { is_users: false, .. } => {
            format!(
                "{name} belongs to a library: look for the library's way to reset or limit it, or give it less to \
                 keep."
            )
        }
        Holder { is_read: true, is_read_again: true, .. } => format!(
            "If the code that reads {name} needs only the entries added since its last read, call `.clear()` after \
             each read. Otherwise keep a summary instead of the entries, or move them to disk."
        ),
        Holder { is_read: true, .. } => format!(
            "The program reads {name} later, so its entries cannot just be dropped. Keep what that code computes, \
             such as a sum or the best so far, or move the entries to disk."
        ),
        _ => format!("Nothing reads the old entries of {name}: keep only the latest, or do not store them."),
    }
}

/// no_grad belongs on the line that computes, which need not be the one that stores.
fn or_no_grad(case: &Case, circumstances: &Circumstances) -> String {
    let store = store(case).map(|store| &store.line);
    let mut made = case.made.iter().map(|place| (place, place.user_line()));
    // A chain is made by the line that stores it, and no_grad on the rest of its step would leave it in place.
    let computing =
        made.clone().find(|(_, line)| line.as_ref() != store).filter(|_| case.mechanism != Mechanism::Chain);
    match computing.or_else(|| made.next().filter(|_| circumstances.computes)) {
        Some((place, _)) if !circumstances.feeds_loss => {
            format!(", or run {place} under {}", no_grad(circumstances.language))
        }
        _ => String::new(),
    }
}

fn is_needed_by_backward(case: &Case, circumstances: &Circumstances) -> bool {
    circumstances.is_used_later || (case.is_differentiated && case.holder().is_some_and(|it| it.hands_entries_back))
}

fn has_limit(case: &Case) -> bool {
    case.holder().is_some_and(|holder| holder.limit.is_some() || holder.upkeep.is_some())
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
        let is_safe = !is_needed_by_backward(case, circumstances) && circumstances.doubt.is_none();
        let is_number = store.is_some_and(|store| store.takes_number);
        let method = match case.mechanism {
            _ if case.made.len() > 1 || case.is_merged => return None,
            Mechanism::KeptGraphs if is_safe && is_number => ".item()",
            Mechanism::KeptGraphs if is_safe && has_limit(case) => ".detach()",
            Mechanism::Chain if is_safe && !circumstances.feeds_loss && !circumstances.takes_gradients => ".detach()",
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

/// Rust's source is not parsed inside the program, so this knows only `total += &loss;`.
fn rust_template(mechanism: Mechanism, text: &str) -> Option<String> {
    let (target, value) = text.strip_suffix(';')?.split_once(" += ").filter(|_| mechanism == Mechanism::Chain)?;
    let value = value.trim_start_matches('&');
    let mut depth = 0;
    let is_call_chain = value.chars().all(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth > 0 || (depth == 0 && (c.is_alphanumeric() || "_.)".contains(c)))
    });
    (is_call_chain && value.starts_with(char::is_lowercase)).then(|| format!("{target} += {value}{};", Store::SLOT))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_chain_of_calls_is_edited_in_rust() {
        let edited = |mechanism, text| rust_template(mechanism, text).map(|text| text.replace(Store::SLOT, "!"));
        assert_eq!(edited(Mechanism::Chain, "total += &loss;").as_deref(), Some("total += loss!;"));
        assert_eq!(edited(Mechanism::Chain, "sum += net.run(&x, 2);").as_deref(), Some("sum += net.run(&x, 2)!;"));
        for text in ["sum += (a, b);", "sum += &a * 2;", "sum += Record { a };", "sum += Some(a);"] {
            assert_eq!(edited(Mechanism::Chain, text), None, "{text}");
        }
    }
}
