//! Traces the path that shows how a graph is chained to the last step's, or owns itself.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use rustc_hash::{FxHashMap, FxHashSet};

use super::leak::Mechanism;
use crate::policy::objects::MOST_VISITS;
use crate::snapshot::Snapshot;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Object {
    Node(usize),
    Tensor(usize),
}

/// The shortest path of ownership from `start` to a goal, both included.
fn path<Owned: IntoIterator<Item = Object>>(
    start: Object,
    owned: impl Fn(Object) -> Owned,
    is_goal: impl Fn(Object) -> bool,
) -> Option<Vec<Object>> {
    let mut owners = FxHashMap::from_iter([(start, None)]);
    let mut pending = VecDeque::from([start]);
    while let Some(owner) = pending.pop_front().filter(|_| owners.len() < MOST_VISITS) {
        for object in owned(owner) {
            if is_goal(object) {
                let back = std::iter::successors(Some(owner), |object| owners[object]);
                let mut path: Vec<_> = std::iter::once(object).chain(back).collect();
                path.reverse();
                return Some(path);
            }
            if let Entry::Vacant(entry) = owners.entry(object) {
                entry.insert(Some(owner));
                pending.push_back(object);
            }
        }
    }
    None
}

/// A long path keeps its two ends.
fn arrows(mut names: Vec<String>) -> String {
    if names.len() > 7 {
        let left_out = names.len() - 6;
        names.splice(3..3 + left_out, [format!("({left_out} more)")]);
    }
    names.join(" → ")
}

/// The nodes from the newest of `links` back to an earlier one.
pub fn repeating_link(snapshot: &Snapshot, links: &[usize]) -> Option<String> {
    let newest = *links.iter().max_by_key(|&&node| snapshot.nodes[node].born)?;
    let born = snapshot.nodes[newest].born;
    let earlier: FxHashSet<_> =
        links.iter().filter(|&&node| snapshot.nodes[node].born < born).map(|&node| Object::Node(node)).collect();
    let node = |object| match object {
        Object::Node(node) => Some(&snapshot.nodes[node]),
        Object::Tensor(_) => None,
    };
    let next = |object| node(object).into_iter().flat_map(|node| node.next.iter().map(|&next| Object::Node(next)));
    let nodes: Vec<_> =
        path(Object::Node(newest), next, |object| earlier.contains(&object))?.into_iter().filter_map(node).collect();
    let names = nodes.iter().enumerate().map(|(index, node)| match index == 0 || index + 1 == nodes.len() {
        true => format!("{} of step {}", node.name, node.born),
        false => node.name.to_string(),
    });
    Some(format!("{} → …", arrows(names.collect())))
}

/// The loop by which most of `tensors` own themselves. Asking for most guards against a misread saved tensor.
pub fn common_loop(snapshot: &Snapshot, tensors: &[usize]) -> Option<(Mechanism, String)> {
    let owned = |object| -> Vec<Object> {
        match object {
            Object::Node(node) => {
                let node = &snapshot.nodes[node];
                let tensors = node.saved.iter().chain(&node.leaf).map(|&tensor| Object::Tensor(tensor));
                tensors.chain(node.next.iter().map(|&next| Object::Node(next))).collect()
            }
            Object::Tensor(tensor) => {
                let tensor = &snapshot.tensors[tensor];
                let tensors = tensor.grad.iter().chain(&tensor.base).map(|&tensor| Object::Tensor(tensor));
                tensors.chain(tensor.grad_fn.map(Object::Node)).collect()
            }
        }
    };
    let own_loop = |&tensor: &usize| path(Object::Tensor(tensor), owned, |object| object == Object::Tensor(tensor));
    let loops: Vec<_> = tensors.iter().filter_map(own_loop).collect();
    let shortest = loops.iter().min_by_key(|path| path.len()).filter(|_| loops.len() * 2 > tensors.len())?;

    let by_gradient = matches!(
        shortest[..],
        [.., Object::Tensor(leaf), Object::Tensor(grad)] if snapshot.tensors[leaf].grad == Some(grad)
    );
    let names = shortest.iter().enumerate().map(|(index, &object)| match object {
        Object::Tensor(_) if index + 1 == shortest.len() && by_gradient => "its .grad, the same tensor".to_owned(),
        Object::Tensor(_) if index + 1 == shortest.len() => "saves the same tensor".to_owned(),
        Object::Tensor(tensor) => {
            let tensor = &snapshot.tensors[tensor];
            format!("{} {:?}", if tensor.is_parameter { "parameter" } else { "tensor" }, tensor.shape)
        }
        Object::Node(node) if index == 1 && !by_gradient => format!("in-place write {}", snapshot.nodes[node].name),
        Object::Node(node) => snapshot.nodes[node].name.to_string(),
    });
    Some((if by_gradient { Mechanism::GradientCycle } else { Mechanism::SavedCycle }, arrows(names.collect())))
}
