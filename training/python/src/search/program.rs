//! The program's variables and files, as one read of its objects finds them.

use leaktop_cpython::{Frame, Heap, Object, Shape};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::owners::Owners;
use crate::source::scopes::{Call, Variable};
use crate::source::{Line, Source};

/// The globals of a module, or the locals of a call.
pub struct Scope<'h> {
    pub is_users: bool,
    /// `None` for a call.
    pub globals: Option<Object<'h>>,
    /// The frame of a call, the number of its thread, and the user's lines that wait for it.
    pub call: Option<(Frame<'h>, usize, Vec<Line>)>,
}

pub struct Program<'h> {
    pub heap: &'h Heap<'h>,
    pub owners: &'h Owners,
    /// The modules, and then the calls from the outermost inwards.
    pub scopes: Vec<Scope<'h>>,
    pub source: Source,
    is_notebook: bool,
}

impl<'h> Program<'h> {
    /// `made` are lines whose files are to be read first.
    pub fn new(heap: &'h Heap<'h>, owners: &'h Owners, made: &[Line]) -> Self {
        let (mut scopes, mut files, mut known) = (Vec::new(), Vec::new(), FxHashSet::default());
        let main = heap.namespace("__main__");
        for globals in main.into_iter().chain(heap.namespaces()).filter(|&globals| known.insert(globals)) {
            let file = globals.item("__file__").and_then(Object::text).filter(|file| owners.is_users(file));
            scopes.push(Scope {
                is_users: Some(globals) == main || file.is_some(),
                globals: Some(globals),
                call: None,
            });
            // Some of torch's modules name a file that does not exist, and have no spec.
            files.extend(
                file.filter(|_| Some(globals) == main || globals.item("__spec__").is_some_and(|it| !it.is_none())),
            );
        }
        files.sort();

        let mut running = Vec::new();
        for (thread, stack) in heap.threads().into_iter().map(|thread| thread.stack).chain(heap.greenlets()).enumerate()
        {
            let mut callers: Vec<Line> = Vec::new();
            for frame in stack.into_iter().rev().filter(|&frame| !is_leaktops(frame)) {
                let line = (frame.code.file(), frame.line());
                let is_users = owners.is_users(&line.0);
                // Code that `exec` or `runpy` runs has globals that are no imported module's.
                if let Some(globals) = frame.globals().filter(|&globals| known.insert(globals)) {
                    scopes.push(Scope { is_users, globals: Some(globals), call: None });
                }
                if frame.code.is_function() {
                    scopes.push(Scope { is_users, globals: None, call: Some((frame, thread, callers.clone())) });
                }
                if is_users && !callers.contains(&line) {
                    callers.push(line.clone());
                    running.push(line);
                }
            }
        }

        let mut cells = fileless_sources(heap, owners);
        let mut cell_names = Vec::from_iter(cells.keys().cloned());
        cell_names.sort();
        let likeliest =
            made.iter().chain(running.iter().rev()).map(|line| line.0.clone()).filter(|it| owners.is_users(it));
        let mut listed = FxHashSet::default();
        let files: Vec<_> =
            likeliest.chain(files).chain(cell_names).filter(|file| listed.insert(file.clone())).collect();
        let source = Source::new(files.into_iter().map(|file| (file.clone(), cells.remove(&file))), running);
        Self { heap, owners, scopes, source, is_notebook: has_shell(heap) }
    }

    /// A scope's variables that can hold something and that the user would name, with their names.
    pub fn variables(&self, scope: &Scope<'h>) -> impl Iterator<Item = (Object<'h>, Object<'h>)> {
        let locals = scope.call.iter().flat_map(|(frame, ..)| frame.variables());
        let is_alias = |name: &str| self.is_notebook && scope.call.is_none() && is_alias_of_result(name);
        let all = scope.globals.into_iter().flat_map(Object::items).chain(locals);
        // Only the user's own strings are wanted, as buffers that may grow.
        all.filter(|&(_, value)| scope.is_users || self.heap.shape(value) != Shape::Leaf)
            .filter(move |(name, _)| name.text().is_some_and(|name| !name.starts_with("__") && !is_alias(&name)))
    }

    /// The variables of the user's own scopes.
    pub fn users_variables(&self) -> impl Iterator<Item = (Object<'h>, Object<'h>)> {
        self.scopes.iter().filter(|scope| scope.is_users).flat_map(|scope| self.variables(scope))
    }

    /// The user's variables that have this value.
    pub fn names_of(&self, value: Object<'h>) -> impl Iterator<Item = Variable> {
        self.scopes.iter().filter(|scope| scope.is_users).flat_map(move |scope| {
            self.variables(scope).filter(move |&(_, it)| it == value).map(move |(name, _)| self.describe(scope, name))
        })
    }

    pub fn describe(&self, scope: &Scope<'h>, name: Object<'h>) -> Variable {
        let name = name.text().unwrap_or_default();
        if let Some((frame, _, callers)) = &scope.call {
            return self.describe_local(*frame, name, callers.clone());
        }
        let module = scope.globals.and_then(|globals| globals.item("__name__")?.text()).filter(|it| it != "__main__");
        let place = match (module, name.as_str()) {
            (Some(module), _) => format!("in module {module}"),
            (None, "Out") if self.is_notebook => "(the results of earlier cells)".to_owned(),
            (None, "_") if self.is_notebook => "(the last cell's result)".to_owned(),
            _ => String::new(),
        };
        Variable { name, place, is_users: scope.is_users, call: None }
    }

    pub fn describe_local(&self, frame: Frame<'h>, name: String, callers: Vec<Line>) -> Variable {
        let call = Call { function: frame.code.name(), line: (frame.code.file(), frame.line()), callers };
        Variable {
            name,
            place: format!("in {}()", call.function),
            is_users: self.owners.is_users(&call.line.0),
            call: Some(call),
        }
    }

    /// Whether the user has written this class.
    pub fn is_users_class(&self, class: Object<'h>) -> bool {
        let is_users_module = |name: &str| {
            let file = self.heap.namespace(name).and_then(|globals| globals.item("__file__")?.text());
            name == "__main__" || file.is_some_and(|file| self.owners.is_users(&file))
        };
        module_of(self.heap, class).is_some_and(|name| is_users_module(&name))
    }
}

/// The name of the module in which a Python class was written.
pub fn module_of<'h>(heap: &Heap<'h>, class: Object<'h>) -> Option<String> {
    heap.attribute(class, "__module__")?.text()
}

/// Whether the object's class derives from the Python class with this module and name.
pub fn derives_from<'h>(heap: &Heap<'h>, object: Object<'h>, module: &str, name: &str) -> bool {
    object.class().bases().any(|base| base.name() == name && module_of(heap, base).as_deref() == Some(module))
}

fn is_leaktops(frame: Frame) -> bool {
    frame.module().is_some_and(|name| name.starts_with("leaktop."))
}

fn has_shell<'h>(heap: &'h Heap<'h>) -> bool {
    let class = heap.namespace("IPython.core.interactiveshell").and_then(|globals| globals.item("InteractiveShell"));
    class.and_then(|class| heap.attribute(class, "_instance")).is_some_and(|shell| !shell.is_none())
}

/// IPython's other names for `Out` and its entries: `_oh` and `_12`.
fn is_alias_of_result(name: &str) -> bool {
    name.strip_prefix('_').is_some_and(|rest| rest == "oh" || rest.parse::<u64>().is_ok())
}

/// The user's sources that only `linecache` has, as a notebook's cells. Such an entry has no time of modification.
fn fileless_sources<'h>(heap: &'h Heap<'h>, owners: &Owners) -> FxHashMap<String, String> {
    let cache = heap.namespace("linecache").and_then(|globals| globals.item("cache"));
    let source = |(name, entry): (Object<'h>, Object<'h>)| {
        let name = name.text().filter(|name| entry.element(1).is_some_and(Object::is_none) && owners.is_users(name))?;
        Some((name, entry.element(2)?.elements().filter_map(Object::text).collect()))
    };
    cache.into_iter().flat_map(Object::items).filter_map(source).collect()
}
