//! Finds out what the expressions of a leak's lines evaluate to, by a run in which each reports its value.
//!
//! The source cannot tell a tensor from a number or from a tuple of tensors, and a wrong guess costs a whole run.

use std::collections::BTreeMap;
use std::ops::Range;

use leaktop_syntax::Node;
use serde::Deserialize;

use crate::edit::Edit;
use crate::leak::Leak;
use crate::python;
use crate::sources::{Sources, without_repeats};

/// The agent's function that notes a value and gives it back. As an expression, it needs no import in the file.
const SEE: &str = r#"__import__("leaktop._agent._values", fromlist=["see"]).see"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    Tensor,
    /// Containers that have tensors directly in them.
    Tuple,
    List,
    Dict,
    /// Containers within containers, or of a class of their own, that torch's `tree_map` can build anew.
    Nested,
    Other,
}

/// One kind of value that an expression has had. Of a container, each flag says that it holds for some tensor in it.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Value {
    pub form: Form,
    /// A container has other things beside its tensors.
    pub is_mixed: bool,
    pub requires_grad: bool,
    pub is_scalar: bool,
    pub is_view: bool,
    /// It keeps a storage alive that is larger than its elements.
    pub pins: bool,
}

/// What is assumed when nothing could be found out.
const GUESS: Value =
    Value { form: Form::Tensor, is_mixed: false, requires_grad: true, is_scalar: true, is_view: true, pins: true };

type Key = (String, usize, usize);

fn key(node: Node) -> Key {
    let Range { start, end } = node.bytes();
    (node.file.name.clone(), start, end)
}

/// The kinds of value that each expression has had.
#[derive(Debug, Default)]
pub struct Values(BTreeMap<Key, Vec<Value>>);

impl Values {
    pub(crate) fn of(&self, node: Node) -> &[Value] {
        match self.0.get(&key(node)) {
            None if self.0.is_empty() && python::is_reportable(node) => &[GUESS],
            seen => seen.map_or(&[], Vec::as_slice),
        }
    }
}

/// A version of the program in which some expressions report their values.
pub struct Survey {
    /// Its files.
    pub sources: Sources,
    expressions: Vec<Key>,
}

impl Survey {
    /// `None` if no candidate for these leaks depends on a value.
    pub fn of<'a>(sources: &Sources, leaks: impl IntoIterator<Item = &'a Leak>) -> Option<Self> {
        let trees = sources.parse();
        let in_python = leaks.into_iter().filter(|leak| !leak.is_in_rust());
        let mut nodes = without_repeats(in_python.flat_map(|leak| python::expressions(&trees, leak)));
        // Of expressions that start at the same place, the outer one's call must open first.
        nodes.sort_by_key(|node| std::cmp::Reverse(node.bytes().len()));
        let report = |(index, &node): (usize, &Node)| match node.is_stored() {
            true => {
                vec![Edit::insert(node, node.statement().bytes().end, format!("; {SEE}({index}, {})", node.text()))]
            }
            false => vec![
                Edit::insert(node, node.bytes().start, format!("{SEE}({index}, ")),
                Edit::insert(node, node.bytes().end, ")".to_owned()),
            ],
        };
        let mut edits: Vec<_> = nodes.iter().enumerate().flat_map(report).collect();
        edits.sort_by_key(|edit| edit.text != ")");
        let expressions: Vec<_> = nodes.into_iter().map(key).collect();
        (!expressions.is_empty()).then(|| Self { sources: sources.with_edits(edits), expressions })
    }

    /// Reads the lines that the program has written.
    pub fn read(&self, reports: &str) -> Values {
        let mut values = Values::default();
        for (index, value) in reports.lines().filter_map(|line| serde_json::from_str::<(usize, Value)>(line).ok()) {
            self.expressions
                .get(index)
                .into_iter()
                .for_each(|key| values.0.entry(key.clone()).or_default().push(value));
        }
        values
    }
}
