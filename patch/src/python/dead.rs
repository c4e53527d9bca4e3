//! Deletes a variable after its last use, where the source shows that nothing can read it again.

use leaktop_protocol::site::Line;
use leaktop_syntax::Node;

use super::later_in_block;
use crate::edit::{Candidate, Edit};
use crate::sources::Trees;

/// With these, a program can read a variable without naming it.
const REFLECTION: [&str; 6] = ["locals", "globals", "vars", "eval", "exec", "breakpoint"];

pub fn deletions(trees: &Trees, lines: &[Line], script: Option<&str>) -> Vec<Candidate> {
    let targets = trees.at(lines, &["assignment"]).into_iter().filter_map(|statement| statement.field("left"));
    let variables = targets.flat_map(Node::walk).filter(|it| it.is("identifier") && it.is_stored());
    // Any file may read a module's global, and only those that have made a tensor are known.
    let is_private = |it: &Node| it.function().is_some() || script == Some(&it.file.name);
    variables.filter(is_private).filter_map(|variable| deletion(trees, variable)).collect()
}

fn deletion(trees: &Trees, variable: Node) -> Option<Candidate> {
    let (name, statement, function) = (variable.text(), variable.statement(), variable.function());
    // Any file may import a global.
    let scope: Vec<_> = function.map_or_else(|| trees.nodes().collect(), |function| function.walk().collect());
    let is_reflection = |call: &Node| {
        let called = call.field("function").and_then(Node::variable);
        // `vars(args)` reads an object's attributes, and no variable.
        called.is_some_and(|it| REFLECTION.contains(&it) && (it != "vars" || call.arguments().next().is_none()))
    };
    let is_mention = |it: &&Node| {
        let is_imported = function.is_none() && it.file.name != variable.file.name && it.text().contains(name);
        (it.is_any(&["identifier", "declared"]) && it.text() == name) || (is_imported && it.is_statement())
    };
    let later = later_in_block(statement);
    let holds = |statement: &Node, mention: Node| mention.ancestors().any(|it| it == *statement);
    let mut last = statement;
    for &mention in scope.iter().filter(is_mention).filter(|it| **it != variable) {
        let is_deferred = mention.function() != function || mention.ancestors().any(|it| it.is("generator_expression"));
        last = *later.iter().find(|it| holds(it, mention)).filter(|_| !is_deferred && !mention.is_deleted())?;
    }
    let is_class_attribute = variable.within_function().any(|it| it.is("class_definition"));
    if scope.iter().any(is_reflection) || is_class_attribute || last.is("return_statement") {
        return None;
    }
    Some(Candidate::new(&format!("del {name}"), Edit::line_after(last, &format!("del {name}"))))
}
