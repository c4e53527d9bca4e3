//! Chooses the modules whose checkpointing would save most.

use std::collections::BTreeMap;

use leaktop_protocol::peak::ModuleBytes;

/// More names than this are given as a range.
const MOST_NAMED: usize = 3;

/// The modules, in words, and the most that they would save: backward still needs one's activations at a time.
pub fn best(modules: &[ModuleBytes]) -> Option<(String, u64)> {
    let mut families: BTreeMap<&str, Vec<&ModuleBytes>> = BTreeMap::new();
    for module in modules.iter().filter(|module| module.activations > 0) {
        families.entry(module.name.rsplit_once('.').map_or("", |(parent, _)| parent)).or_default().push(module);
    }
    let saving = |family: &[&ModuleBytes]| {
        let each = family.iter().map(|module| module.activations);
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
        assert_eq!(best(&modules), Some(("each of body.0 to body.11".to_owned(), 110)));
        assert_eq!(best(&modules[..1]), None);
    }
}
