//! What libtorch and Python keep by themselves, where no variable shows it.

use leaktop_diagnosis::{Keeper, Keeping, Lifespan, Store};

use crate::source::uses::{likeliest, store_at};
use crate::source::{Node, Source, lifespan};

fn keeper(path: &str, name: &str, keeping: Keeping, store: Option<Store>) -> Keeper {
    let [path, name, spoken, pattern] = [path, name, name, path].map(str::to_owned);
    Keeper { path, name, spoken, pattern, keeping, store, is_users: true, ..Keeper::default() }
}

/// The autocast block around a loop that is running, if there is one.
pub fn autocast(source: &Source) -> Option<Keeper> {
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
    Some(keeper(
        "autocast's cache",
        "autocast",
        Keeping::Autocast,
        Some(Store { template, ..store_at(call, call.line()) }),
    ))
}

/// Objects that refer to each other, and that nothing else does.
pub fn garbage(source: &Source, collects: bool) -> Keeper {
    if collects {
        return keeper("cyclic garbage that the collector has yet to visit", "garbage", Keeping::Uncollected, None);
    }
    // A program that has turned the collector off may run it by hand.
    let is_run = |call: Node| call.receiver() == Some("gc") && lifespan::is_regular(call, source, &[]);
    let lifespan = if source.calls(&["collect"]).into_iter().any(is_run) { Lifespan::Round } else { Lifespan::Program };
    Keeper { lifespan, ..keeper("cyclic garbage, while the collector is off", "garbage", Keeping::Garbage, None) }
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
pub fn callbacks(registration: Option<Store>, holds_parameters: bool) -> Keeper {
    let path =
        if registration.is_some() { "atexit's callbacks" } else { "callbacks that native code keeps, as atexit does" };
    Keeper { holds_parameters, ..keeper(path, "atexit", Keeping::Callbacks, registration) }
}

pub fn profiler(source: &Source) -> Keeper {
    let store = likeliest(source.calls(&["profile", "emit_nvtx", "emit_itt", "PyTorchProfiler"]));
    keeper("the profiler", "profiler", Keeping::Profiler, store)
}

pub fn traced_graphs(source: &Source) -> Keeper {
    let store = likeliest(source.calls(&["trace", "trace_module", "script", "to_torchscript"]));
    keeper("TorchScript's traced graphs", "TorchScript", Keeping::TracedGraphs, store)
}
