//! Runs one statement without grad mode.

use leaktop_syntax::Node;

use super::is_docstring;
use crate::edit::{Candidate, Edit, indentation, is_alone, newline};

pub fn around(statement: Node) -> Option<Candidate> {
    let statement = statement.statement();
    // Grad mode belongs to the thread, so it would stay off for whatever runs while a coroutine waits.
    let is_suspended = statement.walk().any(|node| node.is_any(&["await", "yield"]));
    let outer = indentation(statement).filter(|_| is_alone(statement) && !is_suspended)?;
    let mut indentations = statement.file.nodes().filter(|node| node.is_statement()).filter_map(indentation);
    let unit = indentations.find(|it| !it.is_empty()).unwrap_or("    ");
    let has_long_string = statement.walk().any(|node| node.is("string") && node.one_line().is_none());
    let body = if has_long_string {
        statement.text().to_owned()
    } else {
        statement.text().replace('\n', &format!("\n{unit}"))
    };
    let block = Edit::replace(statement, format!("with torch.no_grad():{}{outer}{unit}{body}", newline(statement)));
    Some(Candidate::new("no_grad", [block].into_iter().chain(import_of_torch(statement))).like_a_toggle())
}

/// The line that the file needs, unless a statement can already name `torch`.
pub fn import_of_torch(statement: Node) -> Option<Edit> {
    let binds_torch = |import: &Node| {
        let mut names = import.text().trim_start_matches("import").split(',').map(str::trim);
        let is_visible = import.function().is_none_or(|function| statement.ancestors().any(|it| it == function));
        is_visible && names.any(|name| name == "torch" || (name.starts_with("torch.") && !name.contains(" as ")))
    };
    if statement.file.nodes().any(|node| node.is("import_statement") && binds_torch(&node)) {
        return None;
    }
    let is_heading = |it: &Node| it.is("future_import_statement") || is_docstring(*it);
    let top = || statement.file.nodes().take(1).flat_map(Node::children).filter(|it| !is_heading(it));
    let of_torch = top().find(|it| it.kind().starts_with("import") && it.text().contains("torch"));
    Edit::line_before(of_torch.or_else(|| top().next())?, "import torch")
}
