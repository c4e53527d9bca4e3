//! Names the references on the one path that is shown.

use leaktop_cpython::{Heap, Object, Shape};

use super::program::{Program, derives_from};
use super::walk::{Edge, Parent, Walk};
use crate::source::scopes::Variable;

/// Of a longer path, which is a linked list, only the beginning and the end are kept.
const LONGEST: usize = 64;
/// A name may stand for this many references: a module, its `__dict__`, its `_parameters`, and then the parameter.
const MOST_PER_NAME: usize = 3;
const MODULE_TABLES: [&str; 3] = ["_parameters", "_buffers", "_modules"];
const LONGEST_KEY: usize = 60;
/// A larger number as a key is no position, and may be somebody's id.
const LARGEST_KEY: u64 = 1 << 16;

/// An object on a path.
#[derive(Clone)]
pub struct Step<'h> {
    pub object: Object<'h>,
    /// `.name`, `["key"]` or `[2]`, or `None` for a reference that has no spelling.
    pub text: Option<String>,
    /// The variable that has it: at the start of a path, and in a suspended generator or a traceback.
    pub variable: Option<Variable>,
    /// Its index among the edges that the path was made from.
    pub edge: usize,
}

impl Step<'_> {
    pub fn is_attribute(&self) -> bool {
        self.text.as_ref().is_some_and(|text| text.starts_with('.'))
    }

    pub fn is_hooks(&self, heap: &Heap) -> bool {
        self.text.as_ref().is_some_and(|text| text.ends_with("_hooks")) && heap.shape(self.object) == Shape::Dict
    }
}

/// The edges from a root to `last`.
pub fn edges_to<'h>(walk: &Walk<'h>, last: Edge<'h>) -> Vec<Edge<'h>> {
    let before = |edge: &Edge<'h>| Some(walk.first_edge(edge.from.object()?));
    let mut edges: Vec<_> = std::iter::successors(Some(last), before).collect();
    edges.reverse();
    edges.drain(LONGEST.min(edges.len() - 1)..edges.len() - 1);
    edges
}

/// The path along these edges, without the objects that Python's syntax passes over.
pub fn name<'h>(program: &Program<'h>, walk: &Walk<'h>, edges: &[Edge<'h>]) -> Vec<Step<'h>> {
    let variable = variable_at(program, walk, edges[0].from);
    let mut path =
        vec![Step { object: edges[0].to, text: variable.as_ref().map(|it| it.name.clone()), variable, edge: 0 }];
    while let Some(&Step { object, edge, .. }) = path.last().filter(|step| step.edge + 1 < edges.len()) {
        let attributes = attributes(program.heap, object);
        let as_attribute = (edge + 1..edges.len()).take(MOST_PER_NAME).rev().find_map(|edge| {
            let (name, object) = attributes.iter().find(|(_, value)| *value == edges[edge].to)?;
            // The layers of a Sequential are its attributes `0`, `1` and so on.
            let text = if name.parse::<usize>().is_ok() { format!("[{name}]") } else { format!(".{name}") };
            Some(Step { object: *object, text: Some(text), variable: None, edge })
        });
        path.push(as_attribute.unwrap_or_else(|| step_into(program, object, edges[edge + 1].to, edge + 1)));
    }
    path
}

fn variable_at<'h>(program: &Program<'h>, walk: &Walk<'h>, root: Parent) -> Option<Variable> {
    let (scope, name, _) = walk.variables[root.variable()?];
    Some(program.describe(&program.scopes[scope], name))
}

fn step_into<'h>(program: &Program<'h>, from: Object<'h>, object: Object<'h>, edge: usize) -> Step<'h> {
    let heap = program.heap;
    if let Some((frame, name)) = heap.variable_of(from, object) {
        let variable = program.describe_local(frame, name.text().unwrap_or_default(), Vec::new());
        return Step { object, text: None, variable: Some(variable), edge };
    }
    let is_gradient = heap.tensor_contents(from, false).is_some_and(|it| Some(it.grad) == heap.tensor_address(object));
    let text = if is_gradient { Some(".grad".to_owned()) } else { subscript(program, from, object) };
    Step { object, text, variable: None, edge }
}

fn subscript<'h>(program: &Program<'h>, container: Object<'h>, entry: Object<'h>) -> Option<String> {
    let (mut index, mut found) = (0, None);
    program.heap.each_entry(container, |key, value| {
        found = if value == entry { Some((key, index)) } else { found };
        index += 1;
    });
    match found.filter(|_| program.heap.shape(container) != Shape::Set)? {
        (None, index) => Some(format!("[{index}]")),
        (Some(key), _) => Some(format!("[{}]", spell_key(program, key).as_deref().unwrap_or("..."))),
    }
}

/// A report is made to be shared, and a key may be a token or a customer's name. So only a key that is part of the
/// program's code is shown, and none that came with its data.
fn spell_key<'h>(program: &Program<'h>, key: Object<'h>) -> Option<String> {
    if let Some(number) = key.integer() {
        return (number.unsigned_abs() < LARGEST_KEY).then(|| number.to_string());
    }
    let text = key.text().filter(|text| text.len() <= LONGEST_KEY)?;
    (key.is_interned() || program.source.has_literal(&text)).then(|| format!("\"{text}\""))
}

/// What an object refers to by name.
pub fn attributes<'h>(heap: &Heap<'h>, object: Object<'h>) -> Vec<(String, Object<'h>)> {
    let named = |table: Object<'h>| table.items().filter_map(|(name, value)| Some((name.text()?, value)));
    let mut found: Vec<_> = heap.attributes(object).into_iter().flat_map(named).collect();
    if derives_from(heap, object, "torch.nn.modules.module", "Module") {
        let tables: Vec<_> = found.extract_if(.., |(name, _)| MODULE_TABLES.contains(&name.as_str())).collect();
        found.splice(..0, tables.into_iter().flat_map(|(_, table)| named(table)));
    }
    if let Some(function) = heap.function(object) {
        let (names, [positional, _]) = (function.code.variables(), function.code.parameters());
        let cells = function.closure.into_iter().flat_map(Object::elements).rev().map(Object::out_of_cell);
        let defaults = function.defaults.into_iter().flat_map(Object::elements).rev().map(Some);
        let values = names.iter().rev().zip(cells).chain(names.iter().take(positional).rev().zip(defaults));
        found.extend(values.filter_map(|(name, value)| name.text().zip(value)));
        found.extend(function.keyword_defaults.into_iter().flat_map(named));
    }
    let hooks = heap.hooks_of(object).into_iter().filter_map(|(name, table)| Some((name, table?)));
    let with_slots = object.class().bases().filter(|&class| heap.attribute(class, "__slots__").is_some());
    let slots = with_slots.flat_map(|class| object.members(class));
    found.extend(hooks.chain(slots).map(|(name, value)| (name.to_owned(), value)));
    found
}

/// The attribute with this name.
pub fn attribute<'h>(heap: &Heap<'h>, object: Object<'h>, name: &str) -> Option<Object<'h>> {
    attributes(heap, object).into_iter().find(|(known, _)| known == name).map(|(_, value)| value)
}
