//! Finds the site of each operator on one thread, with as few call stacks as it can.

use std::sync::atomic::Ordering::Relaxed;

use leaktop_protocol::site::{ADOPTED, SiteId};
use rustc_hash::FxHashMap;

use super::guesses::{Context, Guess, Guesses};
use super::mute::muted;
use super::scope;
use super::shared::Observer;
use crate::runtime::{Interpreter, ModuleId, StackKey};
use crate::shim::Operator;
use crate::sites::{Origin, Stack};
use crate::system::stack;

/// The sites of Python stacks are forgotten once there are this many, and found again as they come.
const MOST_STACKS: usize = 1 << 16;

pub struct Located {
    pub site: SiteId,
    pub module: ModuleId,
    /// The Python stack, if it was read.
    pub stack: Option<StackKey>,
}

#[derive(Default)]
pub struct Locator {
    guesses: Guesses,
    /// By the hashes of the stack and of the scopes, and the address of the operator's name.
    python_sites: FxHashMap<(u64, u64, usize), SiteId>,
    previous: Option<SiteId>,
    previous_module: ModuleId,
    /// A module call was skipped, so the next stack that is read in it only seems to begin it.
    is_in_skipped_call: bool,
}

impl Locator {
    /// `has_stack` is false on the engine's device threads and libtorch's pools, which run none of the user's code.
    pub fn locate(&mut self, operator: &Operator, has_stack: bool, observer: &Observer) -> Located {
        let previous =
            if has_stack { self.previous.unwrap_or(ADOPTED) } else { observer.last_forward_site.load(Relaxed) };
        let (op, scopes) = (operator.name.as_ptr() as usize, scope::fingerprint());
        let context =
            Context { previous, previous_module: self.previous_module, op, stack_depth: operator.stack_depth, scopes };
        let guess = self.guesses.guess(&context, observer.step.load(Relaxed));
        let located = match guess.filter(|guess| self.accept(guess, observer)) {
            Some(guess) => Located { site: guess.site, module: guess.module, stack: None },
            None => {
                let located = self.trace(operator, &context, has_stack, observer);
                let opens_call = located.stack.is_some_and(|stack| stack.new_module_call.is_some());
                let is_suspect = observer.sites.flags(located.site).suspect.load(Relaxed);
                self.guesses.learn(context, (located.site, located.module), opens_call, is_suspect);
                located
            }
        };
        (self.previous, self.previous_module) = (Some(located.site), located.module);
        located
    }

    /// Goes by a guess unless a wrong one would matter, or the stack is needed to find a step.
    fn accept(&mut self, guess: &Guess, observer: &Observer) -> bool {
        let flags = observer.sites.flags(guess.site);
        let may_miss_fix = guess.is_ambiguous && observer.taint.is_on();
        let may_misplace_leak = flags.suspect.load(Relaxed) && !guess.is_well_checked();
        if may_misplace_leak || flags.no_grad.load(Relaxed) != 0 || may_miss_fix {
            return false;
        }
        let calls = observer.runtime.interpreter.as_ref().filter(|_| guess.opens_call);
        let is_accepted = calls.is_none_or(|interpreter| interpreter.module_calls.try_skip());
        self.is_in_skipped_call |= is_accepted && guess.opens_call;
        is_accepted
    }

    fn trace(&mut self, operator: &Operator, context: &Context, has_stack: bool, observer: &Observer) -> Located {
        let name = || operator.name.to_string_lossy().into_owned();
        let site_of = |stack| observer.sites.id(Origin { op: name(), scopes: scope::names(), stack });
        match &observer.runtime.interpreter {
            _ if !has_stack => {
                Located { site: observer.sites.id_beside(context.previous, name()), module: 0, stack: None }
            }
            None => Located { site: site_of(Stack::Native(stack::capture())), module: 0, stack: None },
            Some(Interpreter { stacks, .. }) => {
                let mut key = muted(|| stacks.key());
                key.new_module_call.take_if(|_| std::mem::take(&mut self.is_in_skipped_call));
                if self.python_sites.len() >= MOST_STACKS {
                    self.python_sites.clear();
                }
                let known = self.python_sites.entry((key.hash, context.scopes, context.op));
                let site = *known.or_insert_with(|| site_of(Stack::Lines(muted(|| stacks.trace()))));
                Located { site, module: key.module, stack: Some(key) }
            }
        }
    }
}
