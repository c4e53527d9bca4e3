//! What keeps a leak alive, as a search of the program's objects and source finds it.

mod kind;

use leaktop_protocol::site::Line;

pub use self::kind::HolderKind;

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
    pub is_many: bool,
    /// Whether they have the types that autocast casts to.
    pub are_casts: bool,
}

/// What a search says about who keeps some memory alive.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Ownership {
    /// The language cannot tell.
    #[default]
    Unknown,
    /// The whole program was searched in vain.
    Nobody,
    /// This does.
    Held(Box<Holder>),
}

/// A sign that a holder will not grow for ever. None is a proof: the code in question may never run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upkeep {
    /// The source removes or overwrites entries, or tests the length before it adds one.
    Trimmed,
    /// The source adds entries only while a counter is below some limit.
    Counted,
    /// The source empties the holder, or makes it anew.
    Emptied,
    /// The source looks a key up before it stores it, as a cache does.
    LookedUp,
    /// Only a library's running call holds it.
    LibraryCall,
}

/// How a container's limit is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitBasis {
    /// The live object enforces it, as a `deque` does its `maxlen`.
    Object,
    /// The container has empty slots. Its length is a limit only if it stays the same.
    Slots,
    /// The source compares the length with it.
    Test,
    /// The source cuts the container down to it, perhaps only now and then.
    Trim,
}

/// The most entries that a container will take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    /// That number.
    pub entries: u64,
    /// How many it has now.
    pub used: u64,
    /// How the limit is known.
    pub basis: LimitBasis,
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
pub struct Holder {
    /// As a finding shows it: `trainer.history["loss"] (Trainer)`.
    pub path: String,
    /// The bare name in it: `history`.
    pub name: String,
    /// As the line that stores into it spells it: `self.history["loss"]`.
    pub expression: String,
    /// The path without its positions, so that the same attribute of all layers is one holder.
    pub pattern: String,
    /// A container's address, by which it is known under another path.
    pub address: Option<usize>,
    /// What it is.
    pub kind: HolderKind,
    /// A sign that the program keeps it from growing for ever.
    pub upkeep: Option<Upkeep>,
    /// The line that feeds it.
    pub store: Option<Store>,
    /// Whether the user's own variables lead to it.
    pub is_users: bool,
    /// Whether the program does anything with what it keeps.
    pub is_read: bool,
    /// Whether it does so again and again, and not only at its end.
    pub is_read_again: bool,
    /// Whether the function that adds entries also returns them, as a cache does.
    pub hands_entries_back: bool,
    /// A library's line that is part of the cause, to be listed after the user's own.
    pub library_line: Option<Line>,
    /// Whether a statement that makes or feeds it has the comment that marks growth as intended.
    pub is_marked: bool,
    /// Whether the tensors are a module's parameters.
    pub holds_parameters: bool,
    /// The most entries that it will take.
    pub limit: Option<Limit>,
    /// Its entries, if it is a container or a cache.
    pub length: Option<u64>,
}

impl Holder {
    /// Whether the live object has a limit.
    pub fn is_bounded(&self) -> bool {
        self.limit.is_some_and(|limit| matches!(limit.basis, LimitBasis::Object | LimitBasis::Slots))
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        let store = |holder: &Self| holder.store.as_ref().map(|store| store.line.clone());
        // One line may feed several, such as the series of a log, and then one change cures them all.
        let is_alike = self.pattern == other.pattern || (self.store.is_some() && store(self) == store(other));
        (self.address.is_some() && self.address == other.address)
            || (is_alike && self.is_bounded() == other.is_bounded())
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
pub struct ContainerGrowth {
    /// `None` if it is too small to be worth a search, or the search failed.
    pub holder: Option<Holder>,
    /// Its entries.
    pub length: u64,
    /// How many of them are new.
    pub added: u64,
    /// The heap that those take.
    pub bytes: u64,
    /// What they are.
    pub contents: Contents,
}
