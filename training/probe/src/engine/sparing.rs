//! Chooses, among the graphs that a `detach` covers, those that no trainer is still using.
//!
//! A fix is judged safe once, on the graphs that had leaked by then. With several trainers in threads or tasks, a step
//! of one ends while another is between its forward and its backward on the same lines. So each graph has to show for
//! itself that its trainer has moved on.

use leaktop_protocol::site::SiteId;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::gate::Held;
use crate::ledger::{Ledger, Reach, Reaches};
use crate::observer::Observer;
use crate::shim::{Id, WeakNode};

/// A few stale graphs may be waiting for a late backward, but a leak has ever more: a site's are cut once it has more
/// than this many.
const MOST_WAITING: usize = 8;
/// A graph that stays in use is walked ever more rarely, about this many times while its age doubles.
const PATIENCE: u64 = 8;

/// The marks of a leaf: the graphs that the fix was judged on led to it; an optimizer has it.
const JUDGED: u8 = 1;
const OPTIMIZED: u8 = 2;

/// The node of a tensor that could be cut.
pub struct Graph {
    pub node: WeakNode,
    pub site: SiteId,
    pub born: u64,
    pub has_run: bool,
    /// Its trainer is one of several threads or tasks, and may wait for any time while the others update the model.
    pub can_be_held_up: bool,
}

/// References that must outlive the closing of the gate, since dropping one can run a destructor.
#[derive(Default)]
pub struct Walked(FxHashMap<Id, (WeakNode, Reach)>);

#[derive(Default)]
pub struct Sparing {
    /// The leaves behind the graphs that were there when the fix came on. `None` until it has looked at those.
    judged: Option<FxHashSet<Id>>,
    /// The parameters of the program's optimizers, if they were asked for just now.
    optimized: Option<FxHashSet<Id>>,
    has_met_other_model: bool,
    /// The sites at which the leak that the fix was judged on had graphs that backward never ran.
    leaking_unrun: Option<FxHashSet<SiteId>>,
}

impl Sparing {
    /// Call it before the gate is closed, since the optimizers are Python's.
    pub fn prepare(&mut self, observer: &Observer) {
        let interpreter = observer.runtime.interpreter.as_ref().filter(|_| self.has_met_other_model);
        let optimizers = interpreter.and_then(|interpreter| interpreter.objects.optimizers());
        self.optimized = optimizers.map(|optimizers| optimizers.parameters.into_keys().collect());
    }

    /// Says of each graph whether a trainer may still need it.
    pub fn in_use(&mut self, graphs: &[&Graph], ledger: &Ledger, held: &Held, walked: &mut Walked) -> Vec<bool> {
        let Self { judged, optimized, has_met_other_model, leaking_unrun } = self;
        let is_first = judged.is_none();
        let judged = judged.get_or_insert_default();
        let has_judged_nothing = is_first || judged.is_empty();
        let mark = |leaf| {
            judged.extend(is_first.then_some(leaf));
            let is_optimized = optimized.as_ref().is_none_or(|optimized| optimized.contains(&leaf));
            (u8::from(judged.contains(&leaf)) * JUDGED) | (u8::from(is_optimized) * OPTIMIZED)
        };
        let mut reaches = Reaches::new(ledger, held, &mut walked.0, mark);
        let mut unrun: FxHashMap<SiteId, usize> = FxHashMap::default();
        graphs.iter().filter(|graph| !graph.has_run).for_each(|graph| *unrun.entry(graph.site).or_default() += 1);
        let is_piled_up = |site: &SiteId| unrun[site] > MOST_WAITING;
        if leaking_unrun.is_none() && !graphs.is_empty() {
            *leaking_unrun = Some(unrun.keys().copied().filter(is_piled_up).collect());
        }

        let is_due = |graph: &Graph| {
            is_first || ledger.step().is_multiple_of(((ledger.step() - graph.born) / PATIENCE).next_power_of_two())
        };
        *has_met_other_model &= !graphs.iter().all(|graph| is_due(graph));
        let is_in_use = |graph: &&Graph| {
            if !is_due(graph) {
                return true;
            }
            let reach = reaches.of(&graph.node);
            // Within one step, the order of a graph and an update is not known.
            let is_later = |step| step > graph.born;
            if graph.has_run {
                // With `retain_graph`, another backward may come before the update.
                !reach.least_trained_waiting.is_none_or(is_later)
            } else if ledger.tally.last_backward(graph.site).is_some() {
                // No number tells a rollout that is held up from a leak. So where trainers take turns, only graphs like
                // those that have leaked are cut.
                let is_like_leak = leaking_unrun.as_ref().is_some_and(|sites| sites.contains(&graph.site));
                let is_stale = reach.least_trained.is_some_and(is_later);
                !is_stale || !is_piled_up(&graph.site) || (graph.can_be_held_up && !is_like_leak)
            } else {
                // A trainer that has started since may be about to run its first backward, through this site.
                let is_of_other_model = !has_judged_nothing && reach.marks == OPTIMIZED && !reach.has_had_gradient;
                *has_met_other_model |= is_of_other_model;
                is_of_other_model
            }
        };
        graphs.iter().map(is_in_use).collect()
    }
}
