//! What the diagnosis may ask of the process, and what it gets back.

use leaktop_protocol::command::FixKind;
use leaktop_protocol::event::Counts;
use leaktop_protocol::site::{Line, Place, Site, SiteId};
use rustc_hash::FxHashMap;

use crate::holder::{ContainerGrowth, Ownership, Search};
use crate::snapshot::Snapshot;

/// The process under diagnosis.
pub trait Subject {
    /// Identifies the lines at which this step has ended, and so the loop that is running. 0 if that is not known.
    fn running_loop(&self) -> u64;
    /// The live objects, or `None` if other threads are too busy to allow one.
    fn snapshot(&mut self) -> Option<Snapshot>;
    /// The sites from id `known` on, with their lines.
    fn sites_from(&mut self, known: usize) -> Vec<Site>;
    /// The most steps after their own in which backward has run this site's nodes. `None` if it never has.
    fn backward_lag(&self, site: SiteId) -> Option<u64>;
    /// The leaves that the live nodes of these sites, given in order, lead to. `None` if they cannot be followed.
    fn leaves_behind(&mut self, sites: &[SiteId]) -> Option<Vec<Leaf>>;
    /// The bytes in use on the heap at this moment, the monitor's included. `None` if they cannot be read.
    fn heap_in_use(&self) -> Option<u64>;
    /// The program's own objects, if its language can show them.
    fn objects(&self) -> Option<&dyn Objects>;
    /// Puts a fix into force.
    fn enforce(&mut self, order: Order) -> Enforced;
    /// Takes a fix out of force.
    fn lift(&mut self, fix: FixId);
}

/// The objects of a language with a garbage collector.
pub trait Objects {
    /// Finds what holds each leak's tensors.
    fn holders(&self, leaks: &[Search]) -> Vec<Ownership>;
    /// Counts the entries of the program's containers, and gives those that have grown since the last count.
    /// Only those that have added `least_bytes` are named, and those whose size says nothing.
    fn inventory(&self, reach: Reach, least_bytes: u64) -> Vec<ContainerGrowth>;
    /// What trains the program's parameters.
    fn optimizers(&self) -> Option<Optimizers>;
    /// Starts or continues a search for the line that grows the heap.
    /// A line counts only if it adds `least` bytes per step.
    fn heap_line(&self, least: f64, is_last: bool) -> LineSearch;
}

/// How far an inventory goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reach {
    /// To what the user's own variables lead to, which in most programs takes some milliseconds.
    #[default]
    Users,
    /// To every object, which takes as long as a full collection.
    Whole,
}

/// The progress of a search for the line that grows the heap.
#[derive(Clone, Debug, PartialEq)]
pub enum LineSearch {
    /// Ask again after the next step.
    Running,
    /// It is over, with or without a line.
    Done(Option<Line>),
}

/// A tensor that requires grad and has no history, as some kept graphs lead to it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Leaf {
    /// Its address.
    pub address: usize,
    /// The step in which it was made, or 0 if that is not known.
    pub born: u64,
    /// The step of the oldest of those graphs.
    pub first_graph: u64,
    /// The step of the newest node that uses it.
    pub last_use: u64,
    /// The latest step in which backward reached it.
    pub last_gradient: Option<u64>,
    /// The latest step in which backward reached it, and after which it was changed.
    pub last_trained: Option<u64>,
}

/// The program's optimizers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Optimizers {
    /// For each live optimizer, the step in which it last stepped.
    pub last_steps: Vec<Option<u64>>,
    /// The same for the address of each parameter that one of them has.
    pub parameters: FxHashMap<usize, Option<u64>>,
    /// Whether the program's source could train a parameter without one.
    pub may_train_by_hand: bool,
}

/// Numbers the fixes of a run, from 1.
pub type FixId = u32;

/// A fix to put into force.
#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    /// Its number.
    pub id: FixId,
    /// Which fix.
    pub kind: FixKind,
    /// Where.
    pub places: Vec<Place>,
    /// The steps for which `detach` spares a tensor, since backward may still need it.
    pub delay: u64,
    /// At a site that backward runs through, `detach` also spares a tensor until backward has come there again.
    /// An episode may turn out longer than all before it.
    pub awaits_backward: bool,
}

/// What a fix did as it came into force.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Enforced {
    /// What it freed.
    pub reclaimed: Counts,
    /// Whether it found anything to cut.
    pub has_acted: bool,
}
