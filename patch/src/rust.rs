//! The candidates for a tch program. The compiler turns down those that take something else for a tensor.

use leaktop_protocol::finding::Kind;
use leaktop_syntax::Node;

use crate::edit::{Candidate, Edit};
use crate::leak::Leak;
use crate::sources::{Trees, without_repeats};

const STATEMENTS: [&str; 2] = ["expression_statement", "let_declaration"];
const ASSIGNMENTS: [&str; 2] = ["assignment_expression", "compound_assignment_expr"];
const ADDS: [&str; 5] = ["push", "push_back", "push_front", "insert", "replace"];

pub fn candidates(trees: &Trees, leak: &Leak) -> Vec<Candidate> {
    let statements = trees.at(&[&leak.lines[..], &leak.callers].concat(), &STATEMENTS);
    let with_uses = statements.iter().flat_map(|&statement| [statement].into_iter().chain(uses_of(statement)));
    let stores: Vec<_> = without_repeats(with_uses).into_iter().filter_map(stored).map(parts).collect();
    let applying = |method: &'static str| {
        let all = stores.concat();
        let groups = [all.clone()].into_iter().chain(stores.clone()).chain(all.into_iter().map(|part| vec![part]));
        groups.map(move |parts| Candidate::new(method, parts.into_iter().map(|part| applied(part, method))))
    };
    if leak.kind == Kind::TensorRetained {
        return applying(".copy()").collect();
    } else if !leak.kind.is_graph() {
        return Vec::new();
    }
    let gradients = trees.nodes().filter(|_| leak.kind == Kind::GraphCycle).filter_map(without_create_graph);
    let toggles =
        applying(".detach()").chain(trees.at(&leak.passes(), &STATEMENTS).into_iter().filter_map(under_no_grad));
    gradients
        .chain(toggles.map(Candidate::like_a_toggle))
        .chain(applying(".detach().set_requires_grad(true)").map(|it| Candidate { must_cure: true, ..it }))
        .collect()
}

/// The later statements of its function that mention the variable which a `let` sets.
fn uses_of(statement: Node<'_>) -> Vec<Node<'_>> {
    let names: Vec<_> =
        statement.field("pattern").into_iter().flat_map(Node::walk).filter_map(Node::variable).collect();
    let is_use = |it: &Node| it.line() > statement.line() && it.variable().is_some_and(|name| names.contains(&name));
    let mentions = statement.parent().into_iter().flat_map(Node::walk).filter(is_use);
    mentions.filter_map(|mention| mention.ancestors().find(|it| it.is_any(&STATEMENTS))).collect()
}

fn method_of(call: Node<'_>) -> Option<&str> {
    Some(call.field("function").filter(|_| call.is("call_expression"))?.field("field")?.text())
}

/// What a statement assigns, or adds to a collection.
fn stored(statement: Node<'_>) -> Option<Node<'_>> {
    let expression = statement.children().next().filter(|_| statement.is("expression_statement"))?;
    if expression.is_any(&ASSIGNMENTS) {
        return expression.field("right");
    }
    ADDS.contains(&method_of(expression)?).then(|| expression.field("arguments")?.children().last())?
}

/// The expressions that may be tensors within a tuple, a struct, an `Option` or a reference.
fn parts(node: Node<'_>) -> Vec<Node<'_>> {
    let is_constructor =
        node.field("function").is_some_and(|it| it.is("identifier") && it.text().starts_with(char::is_uppercase));
    let inner: Vec<_> = match node.kind() {
        "tuple_expression" | "array_expression" | "field_initializer_list" => node.children().collect(),
        "struct_expression" => node.fields("body").collect(),
        "reference_expression" | "field_initializer" => node.fields("value").collect(),
        "call_expression" if is_constructor => node.fields("arguments").flat_map(Node::children).collect(),
        kind if kind.ends_with("_literal") || kind == "type_cast_expression" => Vec::new(),
        _ => return vec![node],
    };
    inner.into_iter().flat_map(parts).collect()
}

fn applied(node: Node, method: &str) -> Edit {
    let text = node.text();
    let edited = match node.kind() {
        "shorthand_field_initializer" => format!("{text}: {text}{method}"),
        "identifier" | "field_expression" | "call_expression" | "index_expression" | "try_expression" => {
            format!("{}{method}", text.strip_suffix(".shallow_clone()").unwrap_or(text))
        }
        _ => format!("({text}){method}"),
    };
    Edit::replace(node, edited)
}

fn under_no_grad(statement: Node) -> Option<Candidate> {
    let expression = statement.field("value").or_else(|| stored(statement)).or_else(|| statement.children().next())?;
    let leaves =
        |it: Node| it.is_any(&["return_expression", "try_expression", "break_expression", "continue_expression"]);
    let is_pass = expression.walk().any(|it| it.is("call_expression")) && !expression.walk().any(leaves);
    let edit = Edit::replace(expression, format!("tch::no_grad(|| {})", expression.text()));
    (is_pass && statement.text().ends_with(';')).then(|| Candidate::new("no_grad", [edit]))
}

/// The last argument of `Tensor::run_backward` is `create_graph`.
fn without_create_graph(call: Node) -> Option<Candidate> {
    call.field("function").filter(|it| call.is("call_expression") && it.text().ends_with("run_backward"))?;
    let last = call.field("arguments")?.children().last().filter(|it| it.text() == "true")?;
    Some(Candidate::new("no create_graph", [Edit::replace(last, "false".to_owned())]))
}
