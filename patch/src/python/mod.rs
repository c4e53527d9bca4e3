//! The candidates for a Python program.

mod cycles;
mod dead;
mod keeps;
mod methods;
mod no_grad;
mod registrations;

use leaktop_protocol::finding::Kind;
use leaktop_syntax::{Need, Node};

pub use self::dead::deletions;
pub use self::keeps::is_reportable;
use self::keeps::{Keeps, SIMPLE_STATEMENTS};
use self::methods::Method;
use crate::edit::Candidate;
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
        let passes = statements.into_iter().filter(|&statement| !keeps.only_stores(statement));
        all.extend(passes.filter_map(no_grad::around));
        all.extend(keeps.stores(Method::NewLeaf, values));
        all.extend(keeps.others(Method::Detach, values));
    } else if leak.kind == Kind::TensorRetained {
        if takes_numbers(trees, leak) {
            all.extend(keeps.stores(Method::Item, values));
        }
        all.extend(keeps.stores(Method::Clone, values));
    }
    all
}

/// A rerun may not reach every line that reads the holder, so the source has a say in whether numbers will do.
fn takes_numbers(trees: &Trees, leak: &Leak) -> bool {
    let name = leak.holder_name();
    let mentions =
        trees.nodes().filter(|node| !node.is("call") && name.is_some() && node.last_name() == name.as_deref());
    match mentions.map(Node::need).max().unwrap_or(Need::Unknown) {
        Need::Number => true,
        Need::Unknown => leak.is_run_to_the_end,
        Need::Tensor => false,
    }
}

/// The statements that are directly in the same block as this one, itself included.
fn block_of(statement: Node<'_>) -> Vec<Node<'_>> {
    statement.parent().map_or(Vec::new(), |parent| parent.fields(statement.role()).collect())
}
