//! The candidates for a Python program.

mod cycles;
mod dead;
mod keeps;
mod methods;
mod no_grad;
mod registrations;

use leaktop_protocol::finding::Kind;
use leaktop_protocol::site::Line;
use leaktop_syntax::{Need, Node};

pub use self::dead::deletions;
pub use self::keeps::is_reportable;
use self::keeps::{Keeps, SIMPLE_STATEMENTS};
use self::methods::{Method, TREE_MAP};
use crate::edit::{Candidate, Edit};
use crate::leak::Leak;
use crate::sources::Trees;
use crate::values::Values;

/// The expressions on whose values the candidates for a leak depend.
pub fn expressions<'f>(trees: &'f Trees, leak: &Leak) -> Vec<Node<'f>> {
    match leak.kind {
        Kind::TensorRetained | Kind::GraphChain | Kind::GraphRetained => Keeps::of(trees, leak).expressions(),
        Kind::GraphCycle => [Keeps::of(trees, leak).expressions(), cycles::context_values(trees)].concat(),
        _ => Vec::new(),
    }
}

pub fn candidates(trees: &Trees, leak: &Leak, values: &Values) -> Vec<Candidate> {
    let keeps = Keeps::of(trees, leak);
    let mut all = registrations::candidates(trees, leak);
    if leak.kind == Kind::GraphCycle {
        all.extend(cycles::of_contexts(trees, values));
        all.extend(cycles::without_create_graph(trees.nodes()));
    }
    if leak.kind.is_graph() {
        let statements = trees.at(&[&leak.lines[..], &leak.callers].concat(), &SIMPLE_STATEMENTS);
        all.extend(keeps.stores(Method::Detach, values));
        all.extend(cycles::without_create_graph(statements.iter().flat_map(|statement| statement.walk())));
        // Where a line only stores, there is no forward pass that could do without grad mode.
        let passes =
            trees.at(&leak.passes(), &SIMPLE_STATEMENTS).into_iter().filter(|&statement| !keeps.only_stores(statement));
        all.extend(passes.filter_map(no_grad::around));
        all.extend(keeps.stores(Method::NewLeaf, values));
        all.extend(keeps.others(Method::Detach, values));
    } else if leak.kind == Kind::TensorRetained {
        if takes_numbers(trees, leak) {
            all.extend(keeps.stores(Method::Item, values));
        }
        all.extend(keeps.stores(Method::Clone, values));
    }
    all.iter_mut().for_each(|candidate| import_for_tree_map(trees, candidate));
    // Other programs may train the same model, so its own code is edited only if nothing else will do.
    all.sort_by_key(|candidate| candidate.edits.iter().any(|edit| is_in_forward(trees, leak, edit)));
    all
}

fn statement_of<'f>(trees: &'f Trees, edit: &Edit) -> Option<Node<'f>> {
    trees.at(&[Line { file: edit.file.clone(), line: edit.line }], &SIMPLE_STATEMENTS).pop()
}

/// Whether an edit is in a module's `forward`, and is not of the line that stores there.
fn is_in_forward(trees: &Trees, leak: &Leak, edit: &Edit) -> bool {
    let stores = |statement: &Node| {
        statement.walk().any(|it| it.is("attribute") && leak.holder_name().as_deref() == Some(it.label()))
    };
    let statement = statement_of(trees, edit).filter(|statement| !stores(statement));
    leak.kind != Kind::GraphCycle && statement.and_then(Node::function).is_some_and(|it| it.label() == "forward")
}

fn import_for_tree_map(trees: &Trees, candidate: &mut Candidate) {
    let users = candidate.edits.iter().filter(|edit| edit.text.contains(TREE_MAP));
    let mut imports: Vec<_> = users.filter_map(|edit| no_grad::import_of_torch(statement_of(trees, edit)?)).collect();
    imports.dedup();
    candidate.edits.extend(imports);
}

/// A rerun may not reach every line that reads the holder, so the source has a say in whether numbers will do.
fn takes_numbers(trees: &Trees, leak: &Leak) -> bool {
    let name = leak.holder_name();
    let mentions =
        trees.nodes().filter(|node| !node.is("call") && name.is_some() && node.last_name() == name.as_deref());
    match mentions.map(Node::need).max().unwrap_or(Need::Unknown) {
        // An attribute or a module's global may also be read in a file that has made no tensor, and so is not known.
        Need::Number if !leak.is_held_by_attribute() && !leak.is_held_by("in module") => true,
        Need::Number | Need::Unknown => leak.is_run_to_the_end,
        Need::Tensor => false,
    }
}

/// The statements that are directly in the same block as this one, itself included.
fn block_of(statement: Node<'_>) -> Vec<Node<'_>> {
    statement.parent().map_or(Vec::new(), |parent| parent.fields(statement.role()).collect())
}

/// Those of them that come after it.
fn later_in_block(statement: Node<'_>) -> Vec<Node<'_>> {
    block_of(statement).into_iter().skip_while(|it| *it != statement).skip(1).collect()
}

/// The name by which a function is called, which for `__init__` is that of its class.
fn called_name(function: Node<'_>) -> &str {
    let class = function.ancestors().find(|it| it.is("class_definition"));
    class.filter(|_| function.label() == "__init__").unwrap_or(function).label()
}

fn is_docstring(statement: Node) -> bool {
    statement.is("expression_statement") && statement.children().all(|it| it.is("string"))
}
