//! Which mentions of a name mean the same variable, and which code can run again and again.

use rustc_hash::FxHashSet;

use super::files::{Line, Source};
use super::options::{Lookup, is_switched_off};
use leaktop_syntax::Node;

/// A function that is running or suspended.
#[derive(Clone, Debug)]
pub struct Call {
    pub function: String,
    pub line: Line,
    /// The lines of the user's functions that are waiting for it, the outermost first.
    pub callers: Vec<Line>,
}

/// The variable from which a holder is reached.
#[derive(Clone, Debug, Default)]
pub struct Variable {
    pub name: String,
    /// `in main()`, `in module data`, or nothing for a global of the script.
    pub place: String,
    pub is_users: bool,
    /// `None` for a global.
    pub call: Option<Call>,
}

impl Variable {
    /// Whether a plain name in the source is this variable, and not another of the same name.
    pub fn is_meant_by(&self, name: Node) -> bool {
        let is_running = |function: Node, call: &Call| {
            // A function that is running may have a variable of the function around it.
            function.file.name == call.line.0 && function.lines().contains(&call.line.1)
        };
        name.variable() == Some(&self.name)
            && match (owning_function(name), &self.call) {
                (Some(function), Some(call)) => is_running(function, call),
                (function, call) => function.is_none() && call.is_none(),
            }
    }
}

/// The function whose local variable a name is. `None` for a global.
fn owning_function(name: Node) -> Option<Node> {
    let text = name.text();
    for function in name.ancestors().filter(|node| node.is_function()) {
        let own = || function.walk().filter(|node| node.text() == text && node.function() == Some(function));
        let is_declared = |kind| own().any(|node| node.parent().is_some_and(|parent| parent.is(kind)));
        if is_declared("global_statement") {
            return None;
        }
        let is_bound = own().any(Node::is_stored) || function.parameters().any(|parameter| parameter == text);
        if is_bound && !is_declared("nonlocal_statement") {
            return Some(function);
        }
    }
    None
}

/// Says which of the user's code can run, going by what calls it.
pub struct Reachability<'s> {
    pub source: &'s Source,
    /// Whether a class, given by its name, inherits a method from a library, which may then call it.
    pub is_callback: &'s dyn Fn(&str, &str) -> bool,
    pub options: Lookup<'s>,
}

impl Reachability<'_> {
    pub fn may_run(&self, node: Node) -> bool {
        self.is_reached(node, false)
    }

    pub fn may_repeat(&self, node: Node) -> bool {
        self.is_reached(node, true)
    }

    pub fn is_switched_off(&self, node: Node) -> bool {
        is_switched_off(node, self.options)
    }

    /// Follows the callers of the function around `start`, and each function once, until one is known to run.
    fn is_reached(&self, start: Node, must_repeat: bool) -> bool {
        let (mut pending, mut seen) = (vec![(start, must_repeat)], FxHashSet::default());
        while let Some((node, must_repeat)) = pending.pop() {
            if self.is_switched_off(node) {
                continue;
            }
            let must_repeat = must_repeat && !node.is_in_loop();
            let function = match node.function() {
                Some(function) => function,
                None if must_repeat => continue,
                None => return true,
            };
            let name = function.label();
            // `__init__` runs once for each object, and so is no upkeep of that object.
            if (name == "__init__" && must_repeat) || !seen.insert((&function.file.name, function.line(), must_repeat))
            {
                continue;
            }
            let is_running = |(file, line): &Line| *file == function.file.name && function.lines().contains(line);
            let class = function.ancestors().find(|it| it.is("class_definition")).map(Node::label);
            let is_called_unseen =
                name.is_empty() || name.starts_with("__") || class.is_some_and(|class| (self.is_callback)(class, name));
            if is_called_unseen || (!must_repeat && self.source.running.iter().any(is_running)) {
                return true;
            }
            let references = self.source.nodes(&[name]).into_iter().filter(|it| !it.is("call") && it.is_named(&[name]));
            let known = pending.len();
            // A function that is handed over as a value may be called any number of times.
            pending.extend(references.map(|reference| (reference, must_repeat && reference.role() == "function")));
            // A decorator may register a function that nothing else mentions.
            if pending.len() == known && function.parent().is_some_and(|parent| parent.is("decorated_definition")) {
                return true;
            }
        }
        false
    }
}
