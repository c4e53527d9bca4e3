//! Says what sort of holder is at the end of a route, and which of the user's lines feeds it.

use leaktop_cpython::{Object, Shape};
use leaktop_diagnosis::{Holder, HolderKind, Limit, LimitBasis, Store};
use leaktop_syntax::ADDS;

use super::limits::{self, Bounds};
use super::path::{Step, attribute};
use super::program::{Program, derives_from, module_of};
use super::route::Route;
use super::runtime;
use super::spelling::{spell, variable_of};
use crate::source::uses::{self, Feed, Spelling, likeliest, store_at};
use crate::source::{Line, Node};

/// The size that Python gives a cache by default.
const CACHE_SIZE: usize = 128;
const COMPILER: [&str; 2] = ["torch._dynamo", "torch._inductor"];

pub fn holder<'h>(program: &Program<'h>, route: &Route<'h>, made: &[Line], is_many: bool) -> Holder {
    let (heap, source) = (program.heap, &program.source);
    let (holder, tensor) = (route.holder().object, route.steps().last().unwrap_or(route.holder()).object);
    let spelling = spell(program, &route.to_holder);
    let shown = format!("{} {}", spelling.path, spelling.place).trim().to_owned();
    let plain = Holder {
        pattern: without_positions(&shown),
        path: shown,
        name: spelling.name.clone(),
        expression: spelling.path.clone(),
        is_users: spelling.is_users,
        holds_parameters: derives_from(heap, tensor, "torch.nn.parameter", "Parameter"),
        ..Holder::default()
    };
    let mut nearest = route.to_holder.iter().rev().take(2).map(|step| step.object);
    if route.threads > 1 || plain.path == "_active in module threading" {
        return threads(program, plain, route);
    } else if let Some(wrapper) = nearest.find(|it| it.native_base("functools._lru_cache_wrapper").is_some()) {
        return cache(program, plain, wrapper);
    } else if is_compilers(program, route, &spelling) {
        return runtime::compiled_graphs(source);
    } else if route.holder().is_hooks(heap) {
        return hooks(program, plain, holder);
    }

    let is_container = is_many && heap.shape(holder).is_container();
    let aliases = program.names_of(holder).filter(|_| is_container).map(|variable| variable.name);
    let mentions = uses::find(source, &spelling, &Vec::from_iter(aliases));
    let feed = Feed::best(&mentions, &spelling, is_container, made, source);
    let store = match feed {
        Some(feed) => {
            let below: Vec<_> = route.beyond.iter().skip(1).map(|step| step.text.as_deref()).collect();
            let is_scalar = is_container && heap.tensor_contents(tensor, false).is_some_and(|it| it.is_scalar);
            Some(feed.store(&mentions, (!is_many || !route.beyond.is_empty()).then_some(&below), is_scalar, made))
        }
        None if spelling.is_users => None,
        None => uses::handed_over(&spelling, made, source)
            .or_else(|| likeliest(uses::calls_on_owner(&spelling, &ADDS, source))),
    };
    let Bounds { limit, upkeep, is_read, is_read_again } =
        limits::of(program, route, &spelling, &mentions, is_container);
    let is_state = |owner: &Step<'h>| {
        derives_from(heap, owner.object, "torch.optim.optimizer", "Optimizer")
            && heap.attribute(owner.object, "state") == Some(holder)
    };
    Holder {
        expression: feed.and_then(|feed| feed.holder.one_line()).unwrap_or(&spelling.path).to_owned(),
        kind: match heap.tensor_contents(holder, false) {
            _ if route.to_holder.iter().any(is_state) => HolderKind::OptimizerState,
            _ if is_container => HolderKind::Container,
            Some(contents) if contents.is_uncoalesced => HolderKind::Sparse,
            _ => HolderKind::Variable,
        },
        store,
        address: is_container.then(|| holder.address()),
        upkeep,
        is_read,
        is_read_again,
        hands_entries_back: feed.is_some_and(|feed| uses::hands_entries_back(&mentions, feed, &spelling)),
        is_marked: mentions.iter().any(|&mention| !uses::is_read(mention) && mention.is_marked()),
        limit,
        length: is_container.then(|| heap.length(holder) as u64),
        ..plain
    }
}

/// Whether the holder belongs to `torch.compile`, which keeps fake tensors and their graphs in many tables.
fn is_compilers<'h>(program: &Program<'h>, route: &Route<'h>, spelling: &Spelling) -> bool {
    let root = variable_of(&route.to_holder);
    let classes =
        route.to_holder.iter().map(|step| if step.object.is_class() { step.object } else { step.object.class() });
    let modules = classes.filter_map(|class| module_of(program.heap, class));
    let mut modules = modules.chain(root.place.strip_prefix("in module ").map(str::to_owned));
    !root.is_users && !spelling.is_users && modules.any(|module| COMPILER.iter().any(|it| module.starts_with(it)))
}

/// `layers[].cache` for `layers[3].cache`.
fn without_positions(path: &str) -> String {
    let without = |part: &'_ str| {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_digit());
        if rest.starts_with(']') { rest.to_owned() } else { part.to_owned() }
    };
    path.split('[').map(without).collect::<Vec<_>>().join("[")
}

fn newest_entry<'h>(program: &Program<'h>, container: Object<'h>) -> Option<Object<'h>> {
    let mut newest = None;
    program.heap.each_entry(container, |_, value| newest = Some(value));
    newest
}

fn threads<'h>(program: &Program<'h>, plain: Holder, route: &Route<'h>) -> Holder {
    let (heap, root) = (program.heap, variable_of(&route.to_holder));
    let first = route.to_holder[0].object;
    let thread =
        if root.call.is_some() { first } else { newest_entry(program, route.holder().object).unwrap_or(first) };
    let target = heap.attribute(thread, "_target").filter(|_| derives_from(heap, thread, "threading", "Thread"));
    let function = target.and_then(|target| heap.function(target.method().map_or(target, |(function, _)| function)));
    let name = match (function, &root.call) {
        (Some(function), _) => function.code.name(),
        (_, Some(call)) if root.is_users => call.function.clone(),
        _ => format!("{}.run", thread.class().name()),
    };
    let classes = route.to_holder.iter().map(|step| step.object).chain([thread]).map(|object| object.class().name());
    let classes: Vec<_> = classes.filter(|name| name.starts_with(char::is_uppercase)).collect();
    let starts = program.source.calls(&["Thread", "Timer"]).into_iter().filter(|call| call.mentions(&name));
    let store = likeliest(starts).or_else(|| likeliest(program.source.calls(&classes)));
    let pattern = format!("the threads that run {name}()");
    let path = if root.call.is_some() { format!("{}, in {pattern}", plain.path) } else { pattern.clone() };
    Holder {
        path,
        expression: format!("{name}()"),
        name,
        pattern,
        kind: HolderKind::Threads,
        store,
        is_users: true,
        ..plain
    }
}

fn cache<'h>(program: &Program<'h>, plain: Holder, wrapper: Object<'h>) -> Holder {
    let heap = program.heap;
    // Its `cache_info` runs Python code. The table is its only other dictionary, and a closure has the limit.
    let (mut length, attributes) = (0, heap.attributes(wrapper));
    heap.each_referent(wrapper, |part| {
        if heap.shape(part) == Shape::Dict && Some(part) != attributes {
            length = heap.length(part) as u64;
        }
    });
    let limit = heap.attribute(wrapper, "cache_parameters").and_then(|it| attribute(heap, it, "maxsize")?.integer());
    let limit =
        limit.filter(|&it| it > 0).map(|it| Limit { entries: it as u64, used: length, basis: LimitBasis::Object });
    let plain = Holder { kind: HolderKind::Cache, limit, length: Some(length), ..plain };
    let Some(function) = heap.attribute(wrapper, "__wrapped__").and_then(|it| heap.function(it)) else { return plain };

    let qualified_name = function.qualified_name.text().unwrap_or_default();
    let expression = qualified_name.rsplit("<locals>.").next().unwrap_or_default().to_owned();
    let (file, first_line) = (function.code.file(), function.code.first_line());
    let decorator = program.source.file(&file).and_then(|file| {
        let decorator =
            file.nodes().find(|node| node.is("decorator") && node.line() >= first_line)?.children().next()?;
        decorator.is_named(&["cache", "lru_cache"]).then_some(decorator)
    });
    let store = decorator.map(|decorator| {
        // A bare `cache` may be all that the file has imported.
        let text = decorator.one_line().filter(|&text| text != "cache");
        let module = text.and_then(|text| text.split("lru_cache").next()?.split("cache").next());
        let template = module.map(|module| decorator.line_with(&format!("{module}lru_cache(maxsize={CACHE_SIZE})")));
        Store { template, ..store_at(decorator, decorator.line()) }
    });
    let (path, is_users) = (format!("the lru_cache of {expression}"), program.owners.is_users(&file));
    Holder { pattern: path.clone(), path, name: function.code.name(), expression, store, is_users, ..plain }
}

/// Finds the line that registers the newest hook, or that makes the library's object which does.
fn hooks<'h>(program: &Program<'h>, plain: Holder, table: Object<'h>) -> Holder {
    let heap = program.heap;
    let hook = newest_entry(program, table).unwrap_or(table);
    let hook = heap.attribute(hook, "hook").filter(|_| hook.class().name() == "_WrappedHook").unwrap_or(hook);
    let hook = hook.native_base("functools.partial").and_then(|_| hook.member("func")).unwrap_or(hook);
    let (function, owner) = hook.method().unwrap_or((hook, hook));
    let function = heap.function(function);
    let qualified_name = function.and_then(|function| function.qualified_name.text()).unwrap_or_default();
    let words: Vec<_> =
        qualified_name.split('.').chain([owner.class().name()]).filter(|word| !word.is_empty()).collect();
    let written_at = function.map(|function| (function.code.file(), function.code.first_line()));

    let rank = |call: &Node| {
        let is_named = call.arguments().flat_map(Node::walk).any(|node| node.is_named(&words));
        let distance =
            written_at.as_ref().filter(|at| at.0 == call.file.name).map_or(u32::MAX, |at| at.1.abs_diff(call.line()));
        let is_forward = call.last_name().is_some_and(|name| name.contains("forward"));
        (is_forward != plain.name.contains("forward"), !is_named && distance > 1, distance)
    };
    let registers = |name: &str| name.starts_with("register_") && name.ends_with("hook");
    let calls = program.source.nodes(&["register_"]).into_iter();
    let best = calls.filter(|call| call.is("call") && call.last_name().is_some_and(registers)).min_by_key(rank);
    let best = best.filter(|_| written_at.as_ref().is_none_or(|(file, _)| program.owners.is_users(file)));
    let store = best.map(|call| store_at(call, call.line())).or_else(|| likeliest(program.source.calls(&words)));
    // The same line fills the tables of all the parameters or layers that it loops over.
    let pattern = written_at.map_or(plain.pattern.clone(), |(file, line)| format!("hooks of {file}:{line}"));
    Holder { kind: HolderKind::Hooks, store, pattern, address: Some(table.address()), is_users: true, ..plain }
}
