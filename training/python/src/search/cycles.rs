//! Recognises objects that own themselves through native code, where the garbage collector cannot look.

use leaktop_cpython::{Heap, Object, Shape};
use leaktop_diagnosis::{Holder, HolderKind};

use super::program::Program;
use super::route::Route;
use super::runtime;
use crate::source::uses::{likeliest, store_at};
use crate::source::{Node, Source};

pub fn is_callable<'h>(heap: &Heap<'h>, object: Object<'h>) -> bool {
    heap.shape(object) == Shape::Function
        || object.method().is_some()
        || object.native_base("functools.partial").is_some()
}

/// `route` leads from one of many objects that only native code holds to a tensor that is kept.
pub fn holder<'h>(program: &Program<'h>, route: &Route<'h>) -> Option<Holder> {
    own_view(program, route).or_else(|| own_hook(program, route))
}

fn own_view<'h>(program: &Program<'h>, route: &Route<'h>) -> Option<Holder> {
    let storage = |object| program.heap.tensor_contents(object, false).map(|it| it.storage).filter(|&it| it != 0);
    let (base, attribute, view) = (route.steps().next()?, route.steps().nth(1)?, route.steps().last()?);
    (storage(base.object)? == storage(view.object)?).then_some(())?;
    let name = attribute.text.as_ref()?.strip_prefix('.')?;
    let sets_it = |node: &Node| node.is("attribute") && node.label() == name && node.is_stored();
    let store = likeliest(program.source.nodes(&[name]).into_iter().filter(sets_it));
    let path = format!("the attribute .{name} of its own base");
    Some(Holder { expression: format!(".{name}"), ..runtime::holder(&path, name, HolderKind::OwnView, store) })
}

/// A node keeps its hooks in a dictionary, by the numbers of their handles.
fn own_hook<'h>(program: &Program<'h>, route: &Route<'h>) -> Option<Holder> {
    let (heap, table, hook) = (program.heap, route.steps().next()?.object, route.steps().nth(1)?.object);
    let is_numbered = heap.shape(table) == Shape::Dict && table.items().all(|(key, _)| key.integer().is_some());
    (is_numbered && is_callable(heap, hook)).then_some(())?;
    let hook = hook.native_base("functools.partial").and_then(|_| hook.member("func")).unwrap_or(hook);
    let function = heap.function(hook.method().map_or(hook, |(function, _)| function))?;
    let (name, file, written_at) = (function.code.name(), function.code.file(), function.code.first_line());

    let is_users = program.owners.is_users(&file);
    let library = Source::new((!is_users).then(|| (file.clone(), None)), Vec::new());
    let calls = if is_users { &program.source } else { &library }.calls(&["register_hook", "register_prehook"]);
    let distance = |call: &Node| (!call.mentions(&name), call.file.name != file, call.line().abs_diff(written_at));
    let store = calls.into_iter().min_by_key(distance).map(|call| store_at(call, call.line()));
    let (store, library_line) = if is_users { (store, None) } else { (None, store.map(|store| store.line)) };
    let path = format!("the hook {name}() on its own graph");
    Some(Holder { library_line, ..runtime::holder(&path, &name, HolderKind::OwnHook, store) })
}
