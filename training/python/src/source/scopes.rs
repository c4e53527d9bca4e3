//! Which mentions of a name mean the same variable, and which code can run again and again.

use super::files::{Line, Source};
use super::tree::Node;

/// Calls are followed back through at most this many functions.
const MOST_CALLERS: usize = 5;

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

/// The names of a function's parameters.
pub fn parameters(function: Node<'_>) -> impl Iterator<Item = &str> {
    let parameters = function.field("parameters").into_iter().flat_map(Node::children);
    parameters.map(|it| it.walk().find(|node| node.is("declared")).map_or(it.label(), Node::text))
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
        let is_bound = own().any(Node::is_stored) || parameters(function).any(|parameter| parameter == text);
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
}

impl Reachability<'_> {
    pub fn may_run(&self, node: Node) -> bool {
        self.is_reached(node, false, MOST_CALLERS)
    }

    pub fn may_repeat(&self, node: Node) -> bool {
        self.is_reached(node, true, MOST_CALLERS)
    }

    fn is_reached(&self, node: Node, must_repeat: bool, callers_left: usize) -> bool {
        if is_switched_off(node) {
            return false;
        }
        let must_repeat = must_repeat && !node.is_in_loop();
        let Some(function) = node.function() else { return !must_repeat };
        let name = function.label();
        let is_running = |(file, line): &Line| *file == function.file.name && function.lines().contains(line);
        let class = function.ancestors().find(|it| it.is("class_definition")).map(Node::label);
        match name {
            _ if !must_repeat && self.source.running.iter().any(is_running) => true,
            // It runs once for each object, and so is no upkeep of that object.
            "__init__" => !must_repeat,
            _ if name.is_empty() || name.starts_with("__") => true,
            _ if class.is_some_and(|class| (self.is_callback)(class, name)) => true,
            _ => {
                let references = self.source.nodes(&[name]).into_iter();
                let mut references = references.filter(|it| !it.is("call") && it.is_named(&[name])).peekable();
                // A decorator may register a function that nothing else mentions.
                let is_decorated = function.parent().is_some_and(|parent| parent.is("decorated_definition"));
                (is_decorated && references.peek().is_none())
                    || references.filter(|it| it.function() != Some(function)).any(|reference| {
                        // A function that is handed over as a value may be called any number of times.
                        let must_repeat = must_repeat && reference.role() == "function";
                        callers_left == 0 || self.is_reached(reference, must_repeat, callers_left - 1)
                    })
            }
        }
    }
}

/// Whether it is under `if False:` or the like.
pub fn is_switched_off(node: Node) -> bool {
    let is_false = |test: Node| test.is_any(&["false", "none"]) || test.integer() == Some(0);
    std::iter::once(node).chain(node.ancestors()).any(|part| {
        ["consequence", "body"].contains(&part.role())
            && part.parent().and_then(|it| it.field("condition")).is_some_and(is_false)
    })
}
