//! What libtorch and Python keep by themselves, where no variable shows it.

use leaktop_diagnosis::{Holder, HolderKind, Store, Upkeep};

use super::limits;
use crate::source::uses::{likeliest, store_at};
use crate::source::{Node, Source};

pub fn holder(path: &str, name: &str, kind: HolderKind, store: Option<Store>) -> Holder {
    let [path, name, expression, pattern] = [path, name, name, path].map(str::to_owned);
    Holder { path, name, expression, pattern, kind, store, is_users: true, ..Holder::default() }
}

/// The autocast block around a loop that is running, if there is one.
pub fn autocast(source: &Source) -> Option<Holder> {
    let call = source.running.iter().enumerate().find_map(|(index, line)| {
        let mut has_loop = source.running[index + 1..].iter().any(|line| source.is_in_loop(line));
        source.at(line)?.ancestors().find_map(|around| {
            has_loop |= around.is_loop();
            let blocks = around.children().filter(|child| child.is_any(&["with_item", "decorator"]));
            blocks.flat_map(Node::walk).find(|call| has_loop && call.is("call") && call.is_named(&["autocast"]))
        })
    })?;
    let template = call.one_line().filter(|text| !text.contains("cache_enabled")).map(|text| {
        let separator = if call.field("arguments").is_some() { ", " } else { "" };
        let opening = text.strip_suffix(')').unwrap_or(text).trim_end_matches([',', ' ']);
        call.line_with(&format!("{opening}{separator}cache_enabled=False)"))
    });
    Some(holder(
        "autocast's cache",
        "autocast",
        HolderKind::Autocast,
        Some(Store { template, ..store_at(call, call.line()) }),
    ))
}

/// Objects that refer to each other, and that nothing else does.
pub fn garbage(source: &Source, collects: bool) -> Holder {
    if collects {
        return holder("cyclic garbage that the collector has yet to visit", "garbage", HolderKind::Uncollected, None);
    }
    // A program that has turned the collector off may run it by hand.
    let upkeep = limits::collects_by_hand(source).then_some(Upkeep::Emptied);
    Holder { upkeep, ..holder("cyclic garbage, while the collector is off", "garbage", HolderKind::Garbage, None) }
}

/// The user's call of `atexit.register`. Of several, one that mentions the function called `callback` comes first.
pub fn exit_registration(source: &Source, callback: &str) -> Option<Store> {
    let calls =
        || source.calls(&["register"]).into_iter().filter(|call| call.receiver().is_none_or(|it| it == "atexit"));
    let imports_atexit = |call: &Node| call.file.nodes().any(|node| node.is("declared") && node.text() == "atexit");
    likeliest(calls().filter(imports_atexit).filter(|call| call.mentions(callback)))
        .or_else(|| likeliest(calls().filter(|call| call.receiver().is_some())))
}

/// Functions that native code has been given, with all that they refer to.
pub fn callbacks(registration: Option<Store>, holds_parameters: bool) -> Holder {
    let path =
        if registration.is_some() { "atexit's callbacks" } else { "callbacks that native code keeps, as atexit does" };
    Holder { holds_parameters, ..holder(path, "atexit", HolderKind::Callbacks, registration) }
}

pub fn profiler(source: &Source) -> Holder {
    let store = likeliest(source.calls(&["profile", "emit_nvtx", "emit_itt", "PyTorchProfiler"]));
    holder("the profiler", "profiler", HolderKind::Profiler, store)
}

pub fn traced_graphs(source: &Source) -> Holder {
    let store = likeliest(source.calls(&["trace", "trace_module", "script", "to_torchscript"]));
    holder("TorchScript's traced graphs", "TorchScript", HolderKind::TracedGraphs, store)
}

pub fn compiled_graphs(source: &Source) -> Holder {
    let decorators =
        source.nodes(&["compile"]).into_iter().filter(|it| it.is("decorator")).filter_map(|it| it.children().next());
    let is_torchs = |call: &Node| call.is_named(&["compile"]) && !call.mentions("re");
    let store = likeliest(source.calls(&["compile"]).into_iter().chain(decorators).filter(is_torchs));
    // A model with many graph breaks compiles new functions for a while, so it is given the time of a library's cache.
    Holder { is_users: false, ..holder("torch.compile's caches", "compile", HolderKind::CompiledGraphs, store) }
}
