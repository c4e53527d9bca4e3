//! Reads from the source for how long a holder keeps what it is given.

use leaktop_diagnosis::Lifespan;
use rustc_hash::{FxHashMap, FxHashSet};

use super::files::{Line, Source};
use super::tree::Node;
use super::uses::{self, Spelling};

/// A function with such a name is called once a round, by the user's loop or by a framework's.
const ROUNDS: [&str; 3] = ["epoch", "episode", "rollout"];
const RESETS: [&str; 2] = ["reset", "clear"];
const JOINS: [&str; 5] = ["cat", "stack", "resize", "append", "extend"];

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

pub fn of(variable: &Variable, spelling: &Spelling, uses: &[Node], source: &Source) -> Lifespan {
    match &variable.call {
        _ if is_emptied(variable, spelling, uses, source) => Lifespan::Round,
        None => Lifespan::Program,
        Some(call) if variable.is_users => of_local(&variable.name, call, source).unwrap_or(Lifespan::Program),
        // None of the user's variables leads to it, so it lasts only as long as the library's call.
        Some(_) => Lifespan::Call,
    }
}

fn is_round(function: &str) -> bool {
    ROUNDS.iter().any(|word| function.to_lowercase().contains(word))
}

/// Whether a plain variable gets values that owe nothing to its last, as a batch does however large it becomes.
pub fn is_replaced(spelling: &Spelling, uses: &[Node], made: &[Line], source: &Source) -> bool {
    let targets: Vec<_> = uses.iter().copied().filter(|mention| mention.is_stored()).collect();
    let joins =
        |call: Node| call.is("call") && call.last_name().is_some_and(|name| JOINS.iter().any(|it| name.contains(it)));
    // A helper that makes the value may read the variable itself.
    let is_maker = |function: Node| {
        targets.iter().all(|target| target.function() != Some(function))
            && made.iter().any(|(file, line)| *file == function.file.name && function.lines().contains(line))
    };
    spelling.owners.is_empty()
        && spelling.keys.is_empty()
        && !targets.is_empty()
        && !made.iter().filter_map(|line| source.at(line)).flat_map(|node| node.statement().walk()).any(joins)
        && !uses.iter().filter_map(|mention| mention.function()).any(is_maker)
        && !targets.iter().any(|&target| inputs_of(&spelling.name, target).contains(spelling.name.as_str()))
}

/// The names that the assignments around `target` make a variable from, directly or by way of others.
fn inputs_of<'f>(name: &str, target: Node<'f>) -> FxHashSet<&'f str> {
    let mut sources: FxHashMap<&str, Vec<&str>> = FxHashMap::default();
    let stored = target.file.nodes().filter(|node| node.is("identifier") && node.is_stored());
    for node in stored.filter(|node| node.function() == target.function()) {
        let statement = node.statement();
        let value = statement.field("right").filter(|_| statement.is("for_statement")).unwrap_or(statement);
        let read = value.walk().filter(|each| !each.is_stored() || value.is("augmented_assignment"));
        sources.entry(node.text()).or_default().extend(read.filter_map(Node::variable));
    }
    let (mut found, mut pending) = (FxHashSet::default(), sources.get(name).cloned().unwrap_or_default());
    while let Some(input) = pending.pop() {
        if found.insert(input) {
            pending.extend(sources.get(input).into_iter().flatten());
        }
    }
    found
}

fn is_emptied(variable: &Variable, spelling: &Spelling, uses: &[Node], source: &Source) -> bool {
    let names: Vec<_> = uses::words(&spelling.path).collect();
    let empties =
        |&mention: &Node| uses::empties(mention, spelling) && is_same_variable(mention, variable, spelling, source);
    // A library's source is not read, so its object's method is taken at its word.
    let is_librarys = !spelling.owners.is_empty() && !spelling.is_users;
    let resets = if is_librarys { uses::calls_on_owner(spelling, &RESETS, source) } else { Vec::new() };
    uses.iter().copied().filter(empties).chain(resets).any(|node| is_regular(node, source, &names))
}

/// An assignment to a plain name empties the holder only in its own function, and around the running loop.
fn is_same_variable(mention: Node, variable: &Variable, spelling: &Spelling, source: &Source) -> bool {
    let Some(name) = mention.variable().filter(|_| mention.method_call().is_none()) else { return true };
    let is_running = |node: Node| {
        source
            .running
            .iter()
            .any(|(file, line)| node.is_loop() && *file == node.file.name && node.lines().contains(line))
    };
    let declares_it = |node: Node| node.is("global_statement") && node.children().any(|it| it.text() == name);
    match (&variable.call, mention.function()) {
        _ if !spelling.owners.is_empty() || name != variable.name => false,
        (None, Some(function)) => function.walk().any(declares_it),
        (Some(call), function) if function.map(Node::label) != Some(&call.function) => false,
        _ => mention.within_function().any(is_running),
    }
}

/// Whether `node` runs again and again whatever the options are. `owners` are objects whose methods may run it.
pub fn is_regular(node: Node, source: &Source, owners: &[&str]) -> bool {
    repeats_by_itself(node).unwrap_or_else(|| {
        let function = node.function().map(Node::label).filter(|name| !name.is_empty() && !name.starts_with("__"));
        let calls = function.map(|name| source.calls(&[name])).unwrap_or_default();
        let is_own = |call: &Node| call.receiver().is_none_or(|owner| owner == "self" || owners.contains(&owner));
        calls.into_iter().filter(is_own).any(|call| repeats_by_itself(call) == Some(true))
    })
}

/// `None` if that depends on who calls its function.
fn repeats_by_itself(node: Node) -> Option<bool> {
    // `step % 100 == 0`, with no option beside it that could turn it off.
    let is_periodic = |test: Node| !test.is("boolean_operator") && test.walk().any(|node| node.operands("%").is_some());
    if !node.within_function().filter(|it| it.is_if()).filter_map(|it| it.field("condition")).all(is_periodic) {
        return Some(false);
    }
    let is_in_round = node.function().is_some_and(|function| is_round(function.label()));
    (is_in_round || node.within_function().any(|around| around.is_loop() || around.is_if())).then_some(true)
}

fn of_local(name: &str, call: &Call, source: &Source) -> Option<Lifespan> {
    let function = source.at(&call.line)?.function()?;
    let body = || function.walk().filter(|node| node.function() == Some(function));
    let targets = || body().filter(|node| node.variable() == Some(name) && node.is_stored());
    let declares_it = |node: Node| {
        (node.is("declared") && node.text() == name) || (node.kind().ends_with("parameter") && node.label() == name)
    };
    // A parameter, or a variable of the function around this one, lives as long as its giver wants.
    if body().any(declares_it) || targets().next().is_none() {
        return None;
    }
    let is_called_often = call.callers.iter().any(|line| source.is_in_loop(line)) || is_round(&call.function);
    if is_called_often && targets().find_map(Node::assigned).is_some_and(Node::is_fresh) {
        return Some(Lifespan::Round);
    }
    // A function with no result that is called once, such as `main`, is the program.
    let mut results = body().filter(|node| node.is("return_statement")).flat_map(Node::children);
    let has_result = function.label() != "main" && results.any(|result| !result.is_constant());
    (is_called_often || has_result).then_some(Lifespan::Call)
}
