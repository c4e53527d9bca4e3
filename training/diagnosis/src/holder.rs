//! What keeps a leak alive, as a search of the program's objects and source finds it.

use leaktop_protocol::site::Line;

/// The addresses by which a variable's value is known to be part of a leak.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kept {
    /// `None` if the program holds the storage through a tensor that no operator returned.
    pub tensor: Option<usize>,
    /// The tensor's storage.
    pub storage: Option<usize>,
    /// The step in which it was made. The container that grows is the one with entries of all ages.
    pub born: u64,
}

/// One leak, as the search for its holder needs to know it.
#[derive(Clone, Debug, Default)]
pub struct Search<'a> {
    /// Some of what it keeps.
    pub kept: &'a [Kept],
    /// The lines that made that.
    pub lines: Vec<Line>,
    /// Whether tensors pile up. Otherwise a few have ever more behind them, or in them.
    pub is_pile: bool,
    /// Whether they have the types that autocast casts to.
    pub are_casts: bool,
}

/// What keeps some memory alive.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Holder {
    /// The language cannot tell.
    #[default]
    Unknown,
    /// The whole program was searched in vain.
    Nobody,
    /// This does.
    Found(Box<Keeper>),
}

/// The sort of thing that keeps it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Keeping {
    /// A list, dictionary or the like, which gets longer.
    #[default]
    Container,
    /// A variable or attribute, whose one value gets larger.
    Variable,
    /// The same, for a sparse tensor that is not coalesced.
    Sparse,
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
    /// Reference cycles, while the collector is off.
    Garbage,
    /// Reference cycles that the collector, which is on, has yet to visit.
    Uncollected,
    /// Functions that native code has been given, as by `atexit`.
    Callbacks,
}

/// For how long a holder keeps what it is given, going by the program's source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lifespan {
    /// Nothing says that it will let go.
    #[default]
    Program,
    /// It belongs to a call that works towards a result.
    Call,
    /// It is emptied or made anew in each round of some loop, such as an epoch or an episode.
    Round,
}

/// The user's line that gives the memory to its holder.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Store {
    /// Where it is.
    pub line: Line,
    /// Its text, edited if there is but one cure, or else with [`Store::SLOT`] after the tensor that it stores.
    pub template: Option<String>,
    /// Whether a plain number could stand in for that tensor.
    pub takes_number: bool,
}

impl Store {
    /// Where a method call goes in a template.
    pub const SLOT: &str = "\0";
}

/// A holder that has been found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Keeper {
    /// As a finding shows it: `trainer.history["loss"] (Trainer)`.
    pub path: String,
    /// The bare name in it: `history`.
    pub name: String,
    /// As the line that stores into it spells it: `self.history["loss"]`.
    pub spoken: String,
    /// The path without its positions, so that the same attribute of all layers is one holder.
    pub pattern: String,
    /// A container's address, by which it is known under another path.
    pub address: Option<usize>,
    /// What it is.
    pub keeping: Keeping,
    /// For how long it keeps things.
    pub lifespan: Lifespan,
    /// The line that feeds it.
    pub store: Option<Store>,
    /// Whether the user's own variables lead to it.
    pub is_users: bool,
    /// Whether the program does anything with what it keeps.
    pub is_read: bool,
    /// Whether it is a variable whose every value is made anew, and not from the one before.
    pub is_replaced: bool,
    /// Whether a statement that makes or feeds it has the comment that marks growth as intended.
    pub is_marked: bool,
    /// Whether the tensors are a module's parameters.
    pub holds_parameters: bool,
    /// How full the container is, if it has a limit.
    pub filled: Option<f64>,
    /// Its entries, if it is a container or a cache.
    pub length: Option<u64>,
}

impl Keeper {
    pub(crate) fn is(&self, other: &Self) -> bool {
        let store = |keeper: &Self| keeper.store.as_ref().map(|store| store.line.clone());
        self.pattern == other.pattern
            || (self.address.is_some() && self.address == other.address)
            // One line may feed several, such as the series of a log, and then one change cures them all.
            || (self.store.is_some() && store(self) == store(other))
    }
}

/// What a container's new entries are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Contents {
    /// Numbers and short strings, perhaps in records.
    Numbers,
    /// Other objects, whose size is known.
    #[default]
    Objects,
    /// Objects with memory that cannot be measured from outside.
    Opaque,
}

/// A container that has grown since the last inventory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grower {
    /// `None` if it is too small to be worth a search, or the search failed.
    pub keeper: Option<Keeper>,
    /// Its entries.
    pub length: u64,
    /// How many of them are new.
    pub added: u64,
    /// The heap that those take.
    pub bytes: u64,
    /// What they are.
    pub contents: Contents,
}
