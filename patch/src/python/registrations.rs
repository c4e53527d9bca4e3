//! The edits for what is registered and never taken back: hooks, exit callbacks, and the entries of caches.

use leaktop_protocol::finding::Kind;
use leaktop_syntax::Node;

use super::keeps::SIMPLE_STATEMENTS;
use super::{block_of, called_name, is_docstring, later_in_block};
use crate::edit::{Candidate, Edit, newline};
use crate::leak::Leak;
use crate::sources::Trees;

/// The size that Python gives a cache by default.
const CACHE_SIZE: usize = 128;

pub fn candidates(trees: &Trees, leak: &Leak) -> Vec<Candidate> {
    let calls = || trees.nodes().filter(|node| node.is("call"));
    let statements = trees.at(&leak.lines, &SIMPLE_STATEMENTS);
    let own_calls = || statements.iter().flat_map(|statement| statement.walk()).filter(|node| node.is("call"));
    let mut all = Vec::new();
    if leak.is_held_by("autocast") {
        all.extend(calls().filter(|call| call.is_named(&["autocast"])).map(without_cache));
    }
    if leak.is_held_by("lru_cache") {
        all.extend(trees.at(&leak.lines, &["decorator"]).into_iter().filter_map(|it| bounded_cache(it, leak.kind)));
    }
    all.extend(own_calls().filter(|call| call.receiver() == Some("atexit")).filter_map(unregistered));
    if leak.is_held_by("hook") {
        let registers =
            |call: &Node| call.last_name().is_some_and(|it| it.starts_with("register_") && it.ends_with("hook"));
        for call in own_calls().filter(registers) {
            all.extend(removed(call));
            let callers =
                calls().filter(|it| call.function().is_some_and(|function| it.is_named(&[called_name(function)])));
            for caller in callers {
                all.extend(removed_through(caller, call));
                all.extend(returns_value(call).then(|| removed(caller)).flatten());
                all.extend(before_the_loop(caller.statement()));
            }
        }
        all.extend(statements.iter().filter_map(|&statement| before_the_loop(statement)));
    }
    all
}

/// Whether the function that a call is in returns something, which may be the hook's handle.
fn returns_value(call: Node) -> bool {
    call.function()
        .into_iter()
        .flat_map(Node::walk)
        .any(|it| it.is("return_statement") && it.children().next().is_some())
}

fn without_cache(call: Node) -> Candidate {
    let inside = call.file.text()[..call.bytes().end - 1].trim_end();
    let comma = if inside.ends_with('(') {
        ""
    } else if inside.ends_with(',') {
        " "
    } else {
        ", "
    };
    Candidate::new("cache_enabled=False", [Edit::insert(call, inside.len(), format!("{comma}cache_enabled=False"))])
}

/// A cache's results can be made again. One that keeps whole models keeps only the latest.
fn bounded_cache(decorator: Node, kind: Kind) -> Option<Candidate> {
    let cache = decorator.children().next()?;
    let size = if kind == Kind::ParametersGrow { 1 } else { CACHE_SIZE };
    let edits = if cache.is("call") {
        let maxsize = cache.fields("arguments").find(|it| !it.is("keyword_argument") || it.label() == "maxsize")?;
        vec![Edit::replace(maxsize.field("value").unwrap_or(maxsize), size.to_string())]
    } else if let Some(module) = cache.field("object") {
        vec![Edit::replace(cache, format!("{}.lru_cache(maxsize={size})", module.text()))]
    } else {
        let is_import = |it: &Node| it.is("import_from_statement") && it.text().starts_with("from functools ");
        let import = Edit::line_after(cache.file.nodes().find(is_import)?, "from functools import lru_cache");
        import
            .filter(|_| cache.text() != "lru_cache")
            .into_iter()
            .chain([Edit::replace(cache, format!("lru_cache(maxsize={size})"))])
            .collect()
    };
    Some(Candidate::new(&format!("maxsize={size}"), edits))
}

/// Has the method of `atexit.register(self.close)` take itself off the list when the program calls it.
fn unregistered(call: Node) -> Option<Candidate> {
    let method = call.arguments().next().filter(|it| it.field("object").is_some_and(|it| it.text() == "self"))?;
    let class = call.ancestors().find(|it| it.is("class_definition"))?;
    let definition = class.walk().find(|it| it.is("function_definition") && it.label() == method.label())?;
    let first = definition.fields("body").find(|it| !is_docstring(*it))?;
    Some(Candidate::new(
        "atexit.unregister",
        Edit::line_before(first, &format!("atexit.unregister({})", method.text())),
    ))
}

/// A statement at the end of the block that another is in, but before a `return` there.
fn at_end_of_block(statement: Node, text: &str) -> Option<Edit> {
    let last = *block_of(statement).last()?;
    if last.is("return_statement") { Edit::line_before(last, text) } else { Edit::line_after(last, text) }
}

/// Removes a hook at the end of the block that registers it.
fn removed(call: Node) -> Option<Candidate> {
    let statement = Some(call.statement()).filter(|it| call.parent() == Some(*it) && !it.is("return_statement"))?;
    let edits = match statement.field("left") {
        Some(handle) => vec![at_end_of_block(statement, &format!("{}.remove()", handle.text()))?],
        None => {
            let name =
                ["handle", "hook_handle"].into_iter().find(|name| !call.file.nodes().any(|it| it.text() == *name))?;
            let naming = Edit::insert(statement, statement.bytes().start, format!("{name} = "));
            vec![naming, at_end_of_block(statement, &format!("{name}.remove()"))?]
        }
    };
    is_followed_by_a_call(statement).then(|| Candidate::new("remove the hook", edits))
}

/// A hook that is removed before any further call has never run, and one whose block returns is meant for the caller.
fn is_followed_by_a_call(statement: Node) -> bool {
    let later = later_in_block(statement);
    let handle = statement.field("left").and_then(Node::last_name);
    let returns_handle = |it: &Node| it.is("return_statement") && handle.is_some_and(|name| it.mentions(name));
    let calls = |it: &Node| !it.is("return_statement") && it.walk().any(|node| node.is("call"));
    later.iter().any(calls) && !later.iter().any(returns_handle)
}

/// Removes the hook whose handle an object has, at the end of the block that makes the object.
fn removed_through(making: Node, registering: Node) -> Option<Candidate> {
    let handle = registering.statement().field("left")?.text().strip_prefix("self.")?;
    let statement = making.statement();
    let is_made_here = statement.field("right") == Some(making) && is_followed_by_a_call(statement);
    let object = statement.field("left").filter(|_| is_made_here)?;
    Some(Candidate::new("remove the hook", at_end_of_block(statement, &format!("{}.{handle}.remove()", object.text()))))
}

/// Moves a statement out of the loops that change none of its variables.
fn before_the_loop(statement: Node) -> Option<Candidate> {
    let is_changed_in = |repeated: Node| {
        let stored = repeated.walk().filter(|it| it.is_stored() && it.statement() != statement);
        stored.filter_map(Node::last_name).any(|name| statement.mentions(name))
    };
    let is_plain_loop = |it: &Node| it.is_any(&["for_statement", "while_statement"]) && !is_changed_in(*it);
    let outermost = statement.ancestors().take_while(is_plain_loop).last().filter(|_| block_of(statement).len() > 1)?;
    let (cut, text) = Edit::cut(statement)?;
    let is_one_line = !text.contains(newline(statement));
    is_one_line
        .then(|| Candidate::new("register the hook once", Edit::line_before(outermost, text).into_iter().chain([cut])))
}
