//! Finds in the source the limit that a program keeps a container's length to.

use super::tree::Node;
use super::uses::length_call;

const REMOVES: [&str; 5] = ["pop", "popleft", "popitem", "remove", "heappop"];

/// The expressions that limit the length at one use of the container called `name`.
pub fn limits_at<'f>(mention: Node<'f>, name: &str) -> Vec<Node<'f>> {
    let (statement, slice) = (mention.statement(), mention.key().filter(|key| key.is("slice")));
    match mention.assigned().filter(|_| statement.is("assignment")) {
        // `kept = sorted(kept)[:5]` and `kept = [*kept[-80:], new]`.
        Some(value) if slice.is_some() || !mention.is("subscript") => {
            let parts = std::iter::once(value).chain(value.children().filter(|part| part.is_starred()));
            let slices = parts.filter(|part| part.mentions(name)).filter_map(Node::key);
            slices.filter_map(|slice| kept_by(slice.field("lower"), slice.field("upper"))).collect()
        }
        // The 80 of `kept[step % 80] = new`.
        Some(value) => {
            let size = mention.key().and_then(|key| key.operands("%")).map(|(_, size)| size);
            Vec::from_iter(size.filter(|_| !value.mentions(name)))
        }
        // `del kept[:-80]` and `del kept[5:]`.
        None if mention.is_deleted() => {
            Vec::from_iter(slice.and_then(|it| kept_by(it.field("upper"), it.field("lower"))))
        }
        None => Vec::from_iter(tested_limit(mention, name)),
    }
}

/// How many entries a slice with these ends keeps.
fn kept_by<'f>(lower: Option<Node<'f>>, upper: Option<Node<'f>>) -> Option<Node<'f>> {
    match (lower, upper) {
        (Some(lower), None) => lower.negated(),
        (None, upper) => upper,
        _ => None,
    }
}

/// The 80 of `if len(kept) > 80: kept.pop(0)`.
fn tested_limit<'f>(mention: Node<'f>, name: &str) -> Option<Node<'f>> {
    let (length, statement) = (length_call(mention)?, mention.statement());
    let test = statement.field("condition").filter(|test| [">", ">=", "=="].contains(&test.label()))?;
    let removes = |node: Node| {
        (node.is("delete_statement") || (node.is("call") && node.is_named(&REMOVES))) && node.mentions(name)
    };
    let mut body = statement.fields("consequence").chain(statement.fields("body")).flat_map(Node::walk);
    test.children().nth(1).filter(|_| test.children().next() == Some(length) && body.any(removes))
}
