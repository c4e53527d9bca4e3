//! Tells whether code that reads a container of scalar tensors would work on plain numbers too.

use crate::python::ADDS;
use crate::tree::Node;

/// These give a number or a list of numbers when they are given those.
const PASS_NUMBERS_ON: [&str; 8] = ["sum", "min", "max", "abs", "sorted", "list", "reversed", "tuple"];
/// What these give does not depend on whether they were given tensors or numbers.
const TAKE_EITHER: [&str; 7] = ["print", "len", "float", "int", "str", "format", "bool"];
/// The methods of the container itself.
const OF_CONTAINERS: [&str; 6] = ["values", "items", "get", "pop", "popleft", "copy"];

/// What a use asks of the entries, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Number,
    /// They go where they cannot be followed, such as into a variable or a function.
    Unknown,
    Tensor,
}

impl Node<'_> {
    /// Follows the value of this mention of a container outwards, until something takes it.
    pub fn need(self) -> Need {
        let mut value = self;
        while let Some(user) = value.parent().filter(|_| !value.is_stored() && !value.is_deleted()) {
            match user.kind() {
                "attribute" if user.is_named(&ADDS) || user.is_named(&["clear", "keys"]) => return Need::Number,
                "attribute" if user.is_named(&OF_CONTAINERS) => {}
                "attribute" => return Need::Tensor,
                "call" if value.role() == "function" => {}
                "call" if user.field("function").is_some_and(|it| it.mentions("torch")) => return Need::Tensor,
                "call" => match user.field("function").and_then(Node::variable) {
                    Some(name) if TAKE_EITHER.contains(&name) => return Need::Number,
                    Some(name) if PASS_NUMBERS_ON.contains(&name) => {}
                    _ => return Need::Unknown,
                },
                "subscript" | "binary_operator" | "unary_operator" | "comparison_operator" | "boolean_operator" => {}
                "interpolation" | "expression_statement" | "not_operator" => return Need::Number,
                _ if value.role() == "condition" => return Need::Number,
                _ => return Need::Unknown,
            }
            value = user;
        }
        Need::Number
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::File;

    #[test]
    fn numbers_will_do_only_where_every_use_is_seen_to_take_them() {
        for (source, expected) in [
            ("kept = []\nkept.append(loss)\nkept[3] = loss\ndel kept[0]", Need::Number),
            ("print(f'{sum(kept[-9:]) / len(kept):.3f}')", Need::Number),
            ("if min(kept.values()) < 1: pass", Need::Number),
            ("print((sum(kept) / len(kept)).exp())", Need::Tensor),
            ("print(kept[-1].sqrt())", Need::Tensor),
            ("print(torch.stack(kept))", Need::Tensor),
            ("mean = sum(kept) / 3", Need::Unknown),
            ("for loss in kept: pass", Need::Unknown),
            ("report(kept)", Need::Unknown),
        ] {
            let file = File::parse(String::new(), source.to_owned()).expect("a tree");
            let mentions = file.nodes().filter(|node| node.variable() == Some("kept"));
            assert_eq!(mentions.map(Node::need).max(), Some(expected), "{source}");
        }
    }
}
