//! Finds the steps of a program that does not mark them.
//!
//! A step ends when the *leading* optimizer has stepped. With no optimizer, or long after the last one
//! stepped, it ends with each *pass*: whenever a module call or a backward call comes round again.

use rustc_hash::FxHashSet;

/// Passes become steps after this long without an optimizer step, or after four times the longest such gap so far.
const LEAST_PATIENCE: u64 = 256;
/// A pass that builds a graph and runs no backward is urgent, so it counts this many times.
const GRAPH_WEIGHT: u64 = 4;
/// No set here grows beyond this, however many modules and optimizers the program makes.
const MOST_KNOWN: usize = 256;

/// A place in the loop: a hash of the call stack, and of the module if there is one.
pub type Key = u64;

/// What happened within a pass.
#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    Module { grad_mode: bool },
    Backward,
}

/// What a call means for the step.
#[derive(Debug, PartialEq)]
pub enum Answer {
    GoesOn,
    /// The step is over, after this many passes.
    Ends(u64),
    /// The step is over unless the program has an optimizer. Tell [`Steps::expect_optimizer`].
    Depends,
}

#[derive(Default)]
pub struct Steps {
    expects_optimizer: Option<bool>,
    /// The calls of the pass in progress.
    calls: FxHashSet<Key>,
    builds_graph: bool,
    /// Passes since an optimizer last stepped, plain and weighted.
    passes: u64,
    gap: u64,
    longest_gap: u64,
    passes_before: u64,
    /// Whether the program has called anything: ever, and since the last step.
    has_called: bool,
    has_worked: bool,
    /// The optimizer that ends steps, and where it does.
    leader: Option<(usize, Key)>,
    followers: FxHashSet<usize>,
    since_leader: FxHashSet<usize>,
    /// In a loop of one pass a step, the stacks of this many calls would tell nothing new.
    routine_calls: usize,
    skipped_calls: usize,
    has_run_backward: bool,
    /// Whether the last step had a backward call and was ended by an optimizer, so that no module call mattered.
    pub is_found_by_hooks: bool,
}

impl Steps {
    /// Takes in the start of an outermost module call, or the end of a backward call.
    pub fn call(&mut self, key: Key, call: Call) -> Answer {
        (self.has_called, self.has_worked) = (true, true);
        let is_next_pass = self.calls.contains(&key) || self.calls.len() >= MOST_KNOWN;
        if is_next_pass {
            self.calls.clear();
            self.passes += 1;
            self.gap += if std::mem::take(&mut self.builds_graph) { GRAPH_WEIGHT } else { 1 };
        }
        self.calls.insert(key);
        self.builds_graph = match call {
            Call::Module { grad_mode } => self.builds_graph || grad_mode,
            Call::Backward => false,
        };
        match self.expects_optimizer {
            _ if !is_next_pass => Answer::GoesOn,
            None => Answer::Depends,
            Some(true) if self.gap <= LEAST_PATIENCE.max(4 * self.longest_gap) => Answer::GoesOn,
            Some(_) => self.end_with_pass(),
        }
    }

    fn end_with_pass(&mut self) -> Answer {
        self.is_found_by_hooks = false;
        Answer::Ends(1)
    }

    /// A call of the pass in progress is known by another key from now on.
    pub fn rename(&mut self, old: Key, new: Key) {
        if self.calls.remove(&old) {
            self.calls.insert(new);
        }
    }

    /// Takes note of a backward call, whether or not it is left out.
    pub fn backward_ran(&mut self) {
        self.has_run_backward = true;
    }

    /// Settles an [`Answer::Depends`].
    pub fn expect_optimizer(&mut self, exists: bool) -> Answer {
        if *self.expects_optimizer.get_or_insert(exists) { Answer::GoesOn } else { self.end_with_pass() }
    }

    /// Whether this optimizer ends steps, so that its call stack does not matter.
    pub fn leads(&self, optimizer: usize) -> bool {
        self.leader.is_some_and(|(leader, _)| leader == optimizer)
    }

    /// Leaves out a call that is part of the loop's routine. Gives whether it has.
    pub fn try_skip(&mut self) -> bool {
        let is_routine = self.skipped_calls < self.routine_calls;
        self.skipped_calls += usize::from(is_routine);
        self.has_worked |= is_routine;
        is_routine
    }

    /// Takes in the end of an optimizer's step.
    pub fn optimizer_stepped(&mut self, optimizer: usize, key: Key) -> Answer {
        // One optimizer's step may call another's, or several may share one backward.
        let has_worked = self.has_worked || !self.has_called;
        match self.leader {
            Some((leader, _)) if leader == optimizer && has_worked => {}
            Some((leader, _)) if leader == optimizer => return Answer::GoesOn,
            Some((_, place)) => {
                if self.followers.len() >= MOST_KNOWN {
                    self.followers.clear();
                    self.since_leader.clear();
                }
                let replaces_leader = self.followers.insert(optimizer) && key == place;
                let has_outpaced = !self.since_leader.insert(optimizer);
                if !has_worked || !(replaces_leader || has_outpaced) {
                    return Answer::GoesOn;
                }
                self.leader = Some((optimizer, key));
            }
            None => {
                self.followers.insert(optimizer);
                self.leader = Some((optimizer, key));
            }
        }
        if self.expects_optimizer.replace(true) == Some(true) {
            self.longest_gap = self.longest_gap.max(self.gap);
        }
        self.since_leader.clear();
        // After a step with a call beyond the routine, the next one is followed whole.
        self.routine_calls = match self.routine_calls {
            0 if self.passes == 0 => self.calls.len(),
            routine if self.calls.is_empty() => routine,
            _ => 0,
        };
        self.calls.clear();
        self.skipped_calls = 0;
        self.is_found_by_hooks = std::mem::take(&mut self.has_run_backward);
        (self.gap, self.has_worked, self.builds_graph) = (0, false, false);
        // One step with a validation in it says nothing of the usual step.
        let passes = std::mem::take(&mut self.passes) + 1;
        Answer::Ends(passes.min(std::mem::replace(&mut self.passes_before, passes)).max(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Counts the steps of a program: `f` and `g` are module calls, `e` one without grad, `b` a backward,
    /// and a digit is that optimizer stepping, each from its own line. `n` is the current fold's optimizer.
    fn steps(program: &str, has_optimizer: bool) -> usize {
        passes(program, has_optimizer).len()
    }

    /// The passes of each step.
    fn passes(program: &str, has_optimizer: bool) -> Vec<u64> {
        let mut steps = Steps::default();
        let mut fold = 100;
        let ends = |event: char| {
            let answer = match event {
                'f' | 'g' | 'e' | 'b' if steps.try_skip() => Answer::GoesOn,
                'f' | 'g' | 'e' => steps.call(event as Key, Call::Module { grad_mode: event != 'e' }),
                'b' => steps.call(event as Key, Call::Backward),
                'n' => steps.optimizer_stepped(fold, event as Key),
                '|' => {
                    fold += 1;
                    Answer::GoesOn
                }
                _ => steps.optimizer_stepped(event as usize, event as Key),
            };
            let answer = if answer == Answer::Depends { steps.expect_optimizer(has_optimizer) } else { answer };
            let Answer::Ends(passes) = answer else { return None };
            Some(passes)
        };
        program.chars().filter_map(ends).collect()
    }

    #[test]
    fn each_turn_of_a_training_loop_is_one_step() {
        for turn in ["fgb1", "fb1gb2", "fb12", "fbfbfbfb1", "fffffb1", "fb1eeee", "1", "fb11", "|fbn"] {
            assert_eq!(steps(&turn.repeat(50), true), 50, "{turn}");
        }
    }

    #[test]
    fn accumulation_that_begins_in_a_routine_is_counted() {
        let passes = passes(&("fb1".repeat(10) + &"fbfb1".repeat(5) + &"fb1".repeat(5)), true);
        assert_eq!((passes.len(), passes[9], passes[14], passes[19]), (20, 1, 2, 1));
    }

    #[test]
    fn the_optimizer_that_steps_most_takes_the_lead() {
        assert_eq!(steps(&format!("gb2{}", "fb1".repeat(5)).repeat(10), true), 50);
        assert_eq!(steps(&format!("|{}", "fbn".repeat(20)).repeat(5), true), 100);
    }

    #[test]
    fn without_an_optimizer_a_step_ends_when_the_next_pass_begins() {
        for turn in ["e", "fg", "fgb", "b"] {
            assert_eq!(steps(&turn.repeat(50), false), 49, "{turn}");
        }
    }

    #[test]
    fn an_evaluation_that_goes_on_and_on_gets_steps_of_its_own() {
        // The first two calls pass for the routine of the step before.
        assert_eq!(steps(&format!("fb1{}", "e".repeat(300)), true), 1 + 297 - 256);
        assert_eq!(steps(&format!("fb1{}", "f".repeat(300)), true), 1 + 297 - 64);
    }
}
