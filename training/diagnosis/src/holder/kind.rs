//! The kinds of holder, with all that the diagnosis knows of each. A new kind needs an entry here, and a search that
//! finds it.

use super::Holder;

/// What sort of thing keeps the memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HolderKind {
    /// A list, dictionary or the like, which gets longer.
    #[default]
    Container,
    /// A variable or attribute, whose one value gets larger.
    Variable,
    /// The same, for a sparse tensor that is not coalesced.
    Sparse,
    /// An optimizer's state, which has one entry for each of its parameters.
    OptimizerState,
    /// The table of a module's or a tensor's hooks.
    Hooks,
    /// The cache of a function's results.
    Cache,
    /// Threads that never end.
    Threads,
    /// The cache of an autocast block that stays open.
    Autocast,
    /// A profiler that stays on.
    Profiler,
    /// TorchScript's registry of traced and scripted functions.
    TracedGraphs,
    /// What `torch.compile` keeps for each function that it has compiled.
    CompiledGraphs,
    /// Reference cycles, while the collector is off.
    Garbage,
    /// Reference cycles that the collector, which is on, has yet to visit.
    Uncollected,
    /// Functions that native code has been given, as by `atexit`.
    Callbacks,
    /// A hook that refers to the tensor, or to the graph, that has it.
    OwnHook,
    /// An attribute of a tensor that leads to a view of that tensor.
    OwnView,
}

impl HolderKind {
    /// Whether no program has a use for what it keeps, so that its growth is a leak at any size.
    pub(crate) fn is_waste(self) -> bool {
        matches!(self, Self::Sparse | Self::Hooks | Self::Autocast | Self::OwnHook | Self::OwnView)
    }

    /// Whether it may keep any amount of heap that an inventory of containers cannot attribute to it.
    pub(crate) fn hides_heap(self) -> bool {
        use HolderKind::{CompiledGraphs, Garbage, OwnHook, OwnView, Profiler, Threads, TracedGraphs, Uncollected};
        matches!(self, Garbage | Uncollected | Threads | Profiler | TracedGraphs | CompiledGraphs | OwnHook | OwnView)
    }

    pub(crate) fn is_garbage(self) -> bool {
        matches!(self, Self::Garbage | Self::Uncollected)
    }

    /// What its entries are called, if their number is worth giving.
    pub(crate) fn entry_noun(self) -> Option<&'static str> {
        match self {
            Self::Container | Self::Cache => Some("item"),
            Self::Hooks => Some("hook"),
            Self::Threads => Some("thread"),
            Self::TracedGraphs | Self::CompiledGraphs => Some("function"),
            Self::Garbage => Some("uncollected object"),
            _ => None,
        }
    }
}

impl Holder {
    /// What happens and the change to make, for the kinds of holder that are the whole story.
    pub(crate) fn advice(&self) -> Option<(String, String)> {
        let name = &self.expression;
        let plain = |explanation: &str, change: &str| (explanation.to_owned(), change.to_owned());
        Some(match self.kind {
            HolderKind::Container | HolderKind::Variable | HolderKind::OptimizerState => return None,
            HolderKind::Sparse => (
                format!(
                    "`{name}` is a sparse tensor that is never coalesced, so each step's rows are appended to it, far \
                     beyond the size of the dense tensor."
                ),
                format!("Replace `{name}` by its .coalesce() after each step, or keep it dense."),
            ),
            HolderKind::Hooks => plain(
                "A hook is registered again and again, and none is removed. Each stays alive with all that it refers \
                 to, and runs in every pass.",
                "Register the hook once, before the loop, or call .remove() on its handle.",
            ),
            HolderKind::Cache => (
                format!("The cache on `{name}` keeps the arguments and the result of every call, and keeps growing."),
                match self.holds_parameters {
                    true => format!(
                        "Remove the cache from `{name}`, or store the result on the instance, so that both are freed \
                         together."
                    ),
                    false => format!("Give the cache on `{name}` a small maxsize, or remove the cache."),
                },
            ),
            HolderKind::Threads => (
                format!(
                    "Threads that run `{name}` are started again and again, and none ends. Each keeps all that it \
                     refers to."
                ),
                "Close the object that owns each thread when its work is done, or create one and reuse it.".to_owned(),
            ),
            HolderKind::Autocast => plain(
                "One autocast block spans many steps. Until it ends, autocast's cache keeps a cast copy of every leaf \
                 tensor that requires grad, and each copy keeps its original alive.",
                "Move the autocast block inside the loop, around the forward pass, or pass cache_enabled=False.",
            ),
            HolderKind::Profiler => plain(
                "The profiler is left on, and keeps a record of every operator until it is stopped.",
                "Profile only a few steps: give the profiler a schedule, or stop it.",
            ),
            HolderKind::TracedGraphs => plain(
                "TorchScript traces or compiles again and again, and libtorch keeps every graph that it has made.",
                "Trace or script once, before the loop, and reuse the result.",
            ),
            HolderKind::CompiledGraphs => plain(
                "torch.compile is given new functions again and again, and its caches keep the graphs, guards and \
                 code of each.",
                "Compile one function and pass what varies as an argument, or call torch.compiler.reset() now and then.",
            ),
            HolderKind::Garbage => plain(
                "Cyclic garbage accumulates: these objects refer to each other, and Python's garbage collector is \
                 off, so nothing frees them.",
                "Break the reference cycle, turn the collector on with gc.enable(), or call gc.collect() now and then.",
            ),
            HolderKind::Uncollected => plain(
                "Cyclic garbage accumulates: these objects refer to each other, and Python's garbage collector seldom \
                 checks old objects and ignores their size.",
                "Break the reference cycle, for instance with a weakref, or call gc.collect() now and then.",
            ),
            HolderKind::OwnHook => (
                format!(
                    "The hook `{name}` refers to a tensor of the graph that it is registered on. Each now owns the \
                     other, in native code where the garbage collector cannot look, so all that the hook refers to \
                     stays alive."
                ),
                "Make the hook refer to its object through a weakref, or call .remove() on its handle once it is no \
                 longer needed."
                    .to_owned(),
            ),
            HolderKind::OwnView => (
                format!(
                    "A tensor's attribute `{name}` leads to a view of that same tensor. A view owns its base in native \
                     code, where the garbage collector cannot look, so neither is ever freed."
                ),
                format!("Keep a .clone() of the view in `{name}`, or a weakref to it."),
            ),
            HolderKind::Callbacks => plain(
                "A callback is registered again and again, and each keeps all that it refers to until the program ends.",
                "Unregister each callback once its work is done, as atexit.unregister does, or let it keep only a weakref.",
            ),
        })
    }
}
