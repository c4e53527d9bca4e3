//! The edits for graphs that own themselves: through a custom Function's context, or through their gradients.

use leaktop_syntax::Node;

use super::methods::Method;
use crate::edit::{Candidate, Edit};
use crate::sources::{Trees, without_repeats};
use crate::values::{Form, Values};

/// Whether a node is an attribute of the context, which is the first parameter of a Function's methods.
fn is_of_context(node: Node) -> bool {
    let is_functions = |it: &Node| ["forward", "setup_context", "backward"].contains(&it.label());
    let context = node.function().filter(is_functions).and_then(|it| it.parameters().next());
    let object = node.field("object").filter(|_| node.is("attribute")).and_then(Node::variable);
    context.is_some_and(|name| name != "self") && object == context
}

/// The values of the statements that set an attribute of a context.
pub fn context_values(trees: &Trees) -> Vec<Node<'_>> {
    let statements = trees.nodes().filter(|it| it.is("assignment") && it.field("left").is_some_and(is_of_context));
    statements.filter_map(|statement| statement.field("right")).filter(|&it| super::is_reportable(it)).collect()
}

/// For each Function, `save_for_backward` in the place of its attributes, and else a `.detach()` of them.
pub fn of_contexts(trees: &Trees, values: &Values) -> Vec<Candidate> {
    let is_tensor = |it: &Node| !values.of(*it).is_empty() && values.of(*it).iter().all(|it| it.form == Form::Tensor);
    let tensors: Vec<_> = context_values(trees).into_iter().filter(is_tensor).collect();
    let of_function = |function| {
        let own: Vec<_> = tensors.iter().copied().filter(|it| it.function() == Some(function)).collect();
        let detach = |&it: &Node| Some(Edit::replace(it, Method::Detach.applied(it, values.of(it))?));
        saved_for_backward(function, &own)
            .into_iter()
            .chain([Candidate::new(".detach()", own.iter().filter_map(detach))])
    };
    without_repeats(tensors.iter().filter_map(|it| it.function())).into_iter().flat_map(of_function).collect()
}

fn saved_for_backward(function: Node, tensors: &[Node]) -> Option<Candidate> {
    let (&last, earlier) = tensors.split_last()?;
    let (context, class) = (function.parameters().next()?, function.ancestors().find(|it| it.is("class_definition"))?);
    let names: Vec<_> = tensors.iter().filter_map(|it| Some(it.statement().field("left")?.label())).collect();
    let is_variable = |it: &Node| it.variable().is_some() && it.statement().parent() == Some(function);
    let calls: Vec<_> = class.walk().filter(|it| it.is("call") && it.is_named(&["save_for_backward"])).collect();
    // A second call would replace what the first has saved.
    (calls.is_empty() && earlier.iter().all(is_variable)).then_some(())?;
    let arguments: Vec<_> = tensors.iter().map(|it| it.text()).collect();
    let mut edits =
        vec![Edit::replace(last.statement(), format!("{context}.save_for_backward({})", arguments.join(", ")))];
    for tensor in earlier {
        edits.push(Edit::cut(tensor.statement())?.0);
    }
    for read in class.walk().filter(|&it| is_of_context(it) && !it.is_stored()) {
        let Some(index) = names.iter().position(|&name| name == read.label()) else { continue };
        edits.push(Edit::replace(read, format!("{}.saved_tensors[{index}]", read.field("object")?.text())));
    }
    Some(Candidate::new("save_for_backward", edits))
}

/// Takes out each `create_graph=True` among some nodes.
pub fn without_create_graph<'f>(nodes: impl Iterator<Item = Node<'f>>) -> Vec<Candidate> {
    let is_on = |it: &Node| {
        it.is("keyword_argument") && it.label() == "create_graph" && it.field("value").is_some_and(|it| it.is("true"))
    };
    let without = |keyword: Node| {
        let (all, bytes) = (keyword.file.text(), keyword.bytes());
        let bytes =
            match (all[..bytes.start].trim_end().strip_suffix(','), all[bytes.end..].trim_start().strip_prefix(',')) {
                (Some(before), _) => before.len()..bytes.end,
                (_, Some(after)) => bytes.start..all.len() - after.trim_start().len(),
                _ => bytes,
            };
        Candidate::new("no create_graph", [Edit::of_bytes(keyword, bytes, String::new())])
    };
    nodes.filter(is_on).map(without).collect()
}
