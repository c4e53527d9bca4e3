//! Chooses the modules whose checkpointing would save most.

use std::collections::BTreeMap;

use leaktop_protocol::peak::{ModuleBytes, Role};

use crate::census::Census;

/// More names than this are given as a range.
const MOST_NAMED: usize = 3;

/// The size of what one layer hands to the next, taken to be the commonest among the activations.
pub fn output_bytes(census: &Census) -> u64 {
    let mut counts: BTreeMap<u64, u64> = BTreeMap::new();
    for row in census.rows.iter().filter(|row| row.role == Role::Activations && row.count > 0) {
        *counts.entry(row.bytes / row.count).or_default() += row.count;
    }
    counts.into_iter().max_by_key(|&(_, count)| count).map_or(0, |(size, _)| size)
}

/// The modules, in words, and what they would save. Each one's output stays, and backward needs one's activations at a time.
pub fn best(modules: &[ModuleBytes], output_bytes: u64) -> Option<(String, u64)> {
    let mut families: BTreeMap<&str, Vec<&ModuleBytes>> = BTreeMap::new();
    for module in modules.iter().filter(|module| module.activations > 0) {
        families.entry(module.name.rsplit_once('.').map_or("", |(parent, _)| parent)).or_default().push(module);
    }
    let saving = |family: &[&ModuleBytes]| {
        let each = family.iter().map(|module| module.activations.saturating_sub(output_bytes));
        each.clone().sum::<u64>() - each.max().unwrap_or(0)
    };
    let mut family = families.into_values().max_by_key(|family| saving(family))?;
    let saved = saving(&family);
    family.sort_by_key(|module| (module.name.len(), &module.name));
    let names: Vec<_> = family.iter().map(|module| module.name.as_str()).collect();
    let is_list = names.iter().all(|name| name.ends_with(|c: char| c.is_ascii_digit()));
    let named = match names[..] {
        [first, .., last] if is_list && names.len() > MOST_NAMED => format!("each of {first} to {last}"),
        _ => names.join(", "),
    };
    (saved > 0).then_some((named, saved))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_of_layers_is_chosen_over_their_parts_and_their_parent() {
        let module = |name: String, activations| ModuleBytes { name, bytes: activations, activations };
        let mut modules = vec![module("body".into(), 120), module("head".into(), 30)];
        for layer in 0..12 {
            modules.extend([module(format!("body.{layer}"), 10), module(format!("body.{layer}.mlp"), 6)]);
        }
        assert_eq!(best(&modules, 2), Some(("each of body.0 to body.11".to_owned(), 88)));
        assert_eq!(best(&modules[..1], 2), None);
    }
}
