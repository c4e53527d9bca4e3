//! Shows that no backward will use some kept graphs.
//!
//! That none has so far proves nothing, since an episode or an unroll may be of any length. But a program that means to
//! train on a graph does so before it moves the parameters on. So a graph is *stale*, and safe to cut, once every
//! parameter that it leads to has had a gradient from elsewhere and been updated. A parameter that is never trained
//! needs another argument: no optimizer has it, and the program has no other means to train it.

use std::fmt;

use crate::policy::fixes::INFERENCE_STEPS;
use crate::policy::pace::OLD_AGE;
use crate::subject::{Leaf, Optimizers};

/// Why a backward may yet come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// A parameter that is being trained has not been since the graphs were made.
    AwaitsUpdate,
    /// A parameter has never been trained, but might be.
    MayBeTrained,
    /// The graphs could not be followed.
    Unseen,
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AwaitsUpdate => {
                "the graphs lead to parameters that have not been updated since the graphs were made, as in an RL \
                 episode or an unrolled loop"
            }
            Self::MayBeTrained => {
                "the graphs lead to parameters that nothing has trained so far, but that a later backward may train"
            }
            Self::Unseen => "the graphs are too large to follow, or other threads are too busy",
        })
    }
}

/// What one leaf says about the graphs that lead to it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LeafState {
    /// It has been trained without them.
    Trained,
    /// It is one step's input, and that step's backward has been and gone.
    SpentInput,
    /// Its graphs are too new to tell.
    New,
    /// It is never updated, although backward reaches it or it is a mere input. Others must tell.
    Bystander,
    /// Nothing that is known trains it.
    Untouched,
    /// It is trained, but has not been since.
    Waiting,
}

pub struct Evidence<'a> {
    pub leaves: &'a [Leaf],
    pub step: u64,
    /// Whether any backward has run in this program.
    pub has_trained: bool,
    /// The graphs are those of gradients, so they come before the update of their own step.
    pub is_made_by_backward: bool,
}

impl Evidence<'_> {
    /// Asks for the optimizers only if the leaves alone do not settle it.
    pub fn prove(&self, optimizers: impl FnOnce() -> Option<Optimizers>) -> Result<(), Doubt> {
        if self.leaves.iter().all(|leaf| self.state(leaf, None) == LeafState::Trained) {
            return Ok(());
        }
        let optimizers = optimizers();
        let states: Vec<_> = self.leaves.iter().map(|leaf| self.state(leaf, optimizers.as_ref())).collect();
        let any = |state| states.contains(&state);
        let trains_nothing_else = optimizers.is_some_and(|optimizers| self.trains_nothing_else(&optimizers));
        let has_old_graphs = states.iter().any(|&state| state != LeafState::New);
        if any(LeafState::Waiting) || !has_old_graphs {
            Err(Doubt::AwaitsUpdate)
        } else if trains_nothing_else
            || !(any(LeafState::Untouched) || (any(LeafState::Bystander) && !any(LeafState::Trained)))
        {
            Ok(())
        } else {
            Err(Doubt::MayBeTrained)
        }
    }

    fn state(&self, leaf: &Leaf, optimizers: Option<&Optimizers>) -> LeafState {
        let last_step = optimizers.and_then(|optimizers| optimizers.parameters.get(&leaf.address));
        // An optimizer with kernels of its own may leave no other sign of an update.
        let by_optimizer =
            last_step.copied().flatten().zip(leaf.last_gradient).map(|(step, gradient)| step.min(gradient));
        let trained = leaf.last_trained.max(by_optimizer);
        let is_new = leaf.first_graph + OLD_AGE > self.step;
        // Within one step, the order of a graph and an update is not known. A later update settles it, if there can be one.
        let earliest = leaf.first_graph + u64::from(!is_new && !self.is_made_by_backward);
        let is_input = leaf.last_use < leaf.born + OLD_AGE;
        let has_gradient = leaf.last_gradient >= Some(leaf.first_graph);
        match trained {
            Some(step) if step >= earliest => LeafState::Trained,
            _ if is_new => LeafState::New,
            _ if is_input && has_gradient && last_step.is_none() => LeafState::SpentInput,
            _ if last_step.is_some() => LeafState::Waiting,
            Some(_) if optimizers.is_none() => LeafState::Waiting,
            // Its optimizer is gone, as with the earlier models of a sweep.
            Some(_) => LeafState::Untouched,
            None if is_input || has_gradient => LeafState::Bystander,
            None => LeafState::Untouched,
        }
    }

    /// Whether parameters that no optimizer has are known to stay as they are.
    fn trains_nothing_else(&self, optimizers: &Optimizers) -> bool {
        let since = self.leaves.iter().map(|leaf| leaf.first_graph).min().unwrap_or(self.step);
        // One that has yet to step may have copies of them, as with master weights or shards.
        let all_have_stepped = optimizers.last_steps.iter().all(|&step| step > Some(since));
        let is_inference = !self.has_trained && self.step >= since + INFERENCE_STEPS;
        !optimizers.may_train_by_hand && if optimizers.last_steps.is_empty() { is_inference } else { all_have_stepped }
    }
}
