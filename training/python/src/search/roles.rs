//! Reads the program's modules and optimizers: which storages they have, and when each parameter was last trained.

use leaktop_cpython::{Heap, Object};
use leaktop_diagnosis::Optimizers;
use leaktop_probe::{ModuleId, RoleAddresses};
use leaktop_protocol::peak::Role;
use rustc_hash::FxHashMap;

use super::path::attributes;
use super::program::{Program, module_of};

/// How many tensors of a parameter's size each of torch's optimizers keeps, and the options that add one.
const STATE: [(&str, u64, &[&str]); 8] = [
    ("Adam", 2, &["amsgrad"]),
    ("AdamW", 2, &["amsgrad"]),
    ("Adamax", 2, &[]),
    ("NAdam", 2, &[]),
    ("RAdam", 2, &[]),
    ("Adadelta", 2, &[]),
    ("RMSprop", 1, &["momentum", "centered"]),
    ("SGD", 0, &["momentum"]),
];
/// Wrappers may wrap one another, as a DTensor does a quantised tensor.
const MOST_WRAPPERS: usize = 3;

/// Each live optimizer of the agent's `Optimizers`, with the step in which it last stepped.
fn live_optimizers<'h>(heap: &Heap<'h>, registry: Object<'h>) -> impl Iterator<Item = (Object<'h>, Option<u64>)> {
    heap.attribute(registry, "live").into_iter().flat_map(Object::items).filter_map(|(_, record)| {
        let last_step = record.member("last_step").and_then(Object::integer).map(|step| step as u64);
        Some((record.member("optimizer")?.weak_target()?, last_step))
    })
}

/// An optimizer's parameters, each with its group.
fn parameters<'h>(heap: &Heap<'h>, optimizer: Object<'h>) -> impl Iterator<Item = (Object<'h>, Object<'h>)> {
    let groups = heap.attribute(optimizer, "param_groups").into_iter().flat_map(Object::elements);
    groups.flat_map(|group| group.item("params").into_iter().flat_map(Object::elements).map(move |it| (it, group)))
}

pub fn optimizers<'h>(program: &Program<'h>, registry: Object<'h>) -> Optimizers {
    let heap = program.heap;
    let mut live: Vec<_> = live_optimizers(heap, registry).collect();
    live.sort_by_key(|&(_, last_step)| last_step);
    let of_parameters = live.iter().flat_map(|&(optimizer, last_step)| {
        parameters(heap, optimizer).filter_map(move |(parameter, _)| Some((heap.tensor_address(parameter)?, last_step)))
    });
    // The source of `python -c` is on its command line, so one that cannot be read is looked for there.
    let arguments = heap.namespace("sys").and_then(|sys| sys.item("orig_argv"));
    let command = arguments.and_then(|all| all.elements().skip_while(|it| !it.is_text("-c")).nth(1)?.text());
    let may_train =
        |text: Option<&str>| text.or(command.as_deref()).is_none_or(|it| may_train_by_hand(it, !live.is_empty()));
    let mut texts = program.source.texts().peekable();
    Optimizers {
        may_train_by_hand: texts.peek().is_none() || texts.any(may_train),
        parameters: of_parameters.collect(),
        last_steps: live.iter().map(|&(_, last_step)| last_step).collect(),
    }
}

/// To train a parameter by hand, a program must get at its gradient.
fn may_train_by_hand(source: &str, has_optimizer: bool) -> bool {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let reads_gradient = |(at, word): (usize, &str)| {
        let (before, after) = (&source[..at], &source[at + word.len()..]);
        let is_imported = || before.rsplit('\n').next().is_some_and(|line| line.contains("import "));
        !before.ends_with(is_word)
            && !after.starts_with(is_word)
            && (before.ends_with('.') || after.starts_with('(') || is_imported())
    };
    source.match_indices("grad").any(reads_gradient) || (!has_optimizer && source.contains(".backward("))
}

/// The storages that have a tensor's data, each with the bytes of its elements. A wrapper has them in attributes.
fn storages<'h>(heap: &Heap<'h>, tensor: Object<'h>, wrappers: usize) -> Vec<(usize, u64)> {
    match heap.tensor_contents(tensor, false) {
        Some(contents) if contents.is_wrapper && wrappers < MOST_WRAPPERS => {
            attributes(heap, tensor).into_iter().flat_map(|(_, part)| storages(heap, part, wrappers + 1)).collect()
        }
        Some(contents) if contents.storage != 0 => vec![(contents.storage, contents.element_bytes)],
        _ => Vec::new(),
    }
}

/// `modules` are those that have been called. The gradient of a plain tensor is left to the probe, which knows whether
/// the tensor at its address is still alive.
pub fn role_addresses<'h>(
    heap: &'h Heap<'h>,
    modules: &[(Object<'h>, ModuleId)],
    registry: Object<'h>,
) -> RoleAddresses {
    let own = |&(module, id): &(Object<'h>, ModuleId)| {
        heap.attribute(module, "_parameters").into_iter().flat_map(Object::items).map(move |(_, it)| (it, id))
    };
    let mut owners: FxHashMap<_, _> = modules.iter().flat_map(own).collect();
    let mut found = RoleAddresses::default();
    let mut add = |tensor, role, module| {
        let before = found.storages.len();
        found.storages.extend(storages(heap, tensor, 0).into_iter().map(|(storage, _)| (storage, role, module)));
        found.storages.len() > before
    };
    let mut state_to_come = 0;
    for (optimizer, _) in live_optimizers(heap, registry) {
        let states: FxHashMap<_, _> = heap.attribute(optimizer, "state").into_iter().flat_map(Object::items).collect();
        let is_torchs = module_of(heap, optimizer.class()).is_some_and(|module| module.starts_with("torch.optim"));
        let kind = STATE.iter().find(|kind| is_torchs && kind.0 == optimizer.class().name());
        for (parameter, group) in parameters(heap, optimizer) {
            let (module, mut has_state) = (*owners.entry(parameter).or_default(), false);
            for (_, tensor) in states.get(&parameter).copied().into_iter().flat_map(Object::items) {
                has_state |= add(tensor, Role::Optimizer, module);
            }
            let is_trained = heap.tensor_contents(parameter, false).is_some_and(|it| it.requires_grad);
            if let Some((_, always, options)) = kind.filter(|_| is_trained && !has_state) {
                let copies =
                    always + options.iter().filter(|it| group.item(it).is_some_and(Object::is_nonzero)).count() as u64;
                state_to_come += copies * storages(heap, parameter, 0).iter().map(|(_, bytes)| bytes).sum::<u64>();
            }
        }
    }
    let mut wrapped_gradients = FxHashMap::default();
    for (parameter, module) in owners {
        add(parameter, Role::Parameters, module);
        let wrapper = heap.tensor_contents(parameter, false).filter(|it| it.is_wrapper && it.grad != 0);
        wrapped_gradients.extend(wrapper.map(|wrapper| (wrapper.grad, module)));
    }
    if !wrapped_gradients.is_empty() {
        heap.each_tracked(|object| {
            if let Some(&module) = heap.tensor_address(object).and_then(|address| wrapped_gradients.get(&address)) {
                add(object, Role::Gradients, module);
            }
        });
    }
    RoleAddresses { state_to_come, ..found }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_program_that_gets_at_gradients_may_train_by_hand() {
        for source in ["w -= w.grad", "g = grad(loss, w)", "from torch.autograd import grad as d"] {
            assert!(may_train_by_hand(source, true), "{source}");
        }
        for source in ["opt.zero_grad()", "x.grad_fn", "with no_grad():", "loss.backward()"] {
            assert!(!may_train_by_hand(source, true), "{source}");
        }
        assert!(may_train_by_hand("loss.backward()", false));
    }
}
