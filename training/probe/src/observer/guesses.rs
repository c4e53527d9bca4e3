//! Guesses an operator's site from the one before it, so that a steady loop seldom needs a call stack.
//!
//! A guess is keyed by the previous site and module, the operator, the depth of the native stack and the scopes.
//! It is checked against a real stack at first, and ever more rarely after. After any surprise the rest of
//! the step is traced. One that has been wrong is *ambiguous*, as in recursion, and is checked far more often.

use leaktop_protocol::site::SiteId;
use rustc_hash::FxHashMap;

use crate::runtime::ModuleId;

/// Steps that are traced whole: the first few, and one in so many after them.
const FIRST_TRACED_STEPS: u64 = 3;
const TRACE_EVERY: u64 = 251;
/// Operators traced after a surprise, or in a traced step, if the step does not end sooner.
const TRACED_OPERATORS: u32 = 4096;
/// Ambiguous guesses that are checked in a step. If a wrong one makes a site grow, that site is traced from then on.
const AMBIGUOUS_CHECKS: u32 = 32;
/// A guess that has been right this often in a step is trusted even at a growing site, except in one step in so many.
const THOROUGH_CHECKS: u32 = 64;
const THOROUGH_EVERY: u64 = 8;
const MOST_GUESSES: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Context {
    pub previous: SiteId,
    pub previous_module: ModuleId,
    pub op: usize,
    pub stack_depth: usize,
    pub scopes: u64,
}

#[derive(Clone, Copy)]
pub struct Guess {
    pub site: SiteId,
    pub module: ModuleId,
    /// It has been the first operator of an outermost module call.
    pub opens_call: bool,
    pub is_ambiguous: bool,
    /// It has stood for a site that may be leaking.
    has_hidden_suspect: bool,
    uses: u32,
    /// The step in which it was last used, and how often.
    recent_uses: (u64, u32),
}

impl Guess {
    /// Whether it can stand in for a stack even at a site that may be leaking.
    pub fn is_well_checked(&self) -> bool {
        let (step, uses) = self.recent_uses;
        !self.is_ambiguous && uses > THOROUGH_CHECKS && !step.is_multiple_of(THOROUGH_EVERY)
    }
}

/// One thread's guesses.
#[derive(Default)]
pub struct Guesses {
    known: FxHashMap<Context, Guess>,
    step: Option<u64>,
    to_trace: u32,
    ambiguous_checks: u32,
}

impl Guesses {
    /// The guess for `context`, unless a real stack is due.
    pub fn guess(&mut self, context: &Context, step: u64) -> Option<Guess> {
        if self.step.replace(step) != Some(step) {
            let is_traced = step < FIRST_TRACED_STEPS || step.is_multiple_of(TRACE_EVERY);
            self.to_trace = if is_traced { TRACED_OPERATORS } else { 0 };
            self.ambiguous_checks = 0;
        }
        if self.to_trace > 0 {
            self.to_trace -= 1;
            return None;
        }
        let guess = self.known.get_mut(context)?;
        guess.uses = guess.uses.wrapping_add(1);
        let (last_step, uses) = guess.recent_uses;
        guess.recent_uses = (step, if last_step == step { uses.saturating_add(1) } else { 1 });
        self.ambiguous_checks = self.ambiguous_checks.saturating_add(guess.is_ambiguous.into());
        let is_in_doubt = guess.is_ambiguous && (guess.has_hidden_suspect || self.ambiguous_checks <= AMBIGUOUS_CHECKS);
        (!is_in_doubt && !guess.uses.is_power_of_two()).then_some(*guess)
    }

    /// Takes what a real stack showed.
    pub fn learn(&mut self, context: Context, (site, module): (SiteId, ModuleId), opens_call: bool, is_suspect: bool) {
        if self.known.len() >= MOST_GUESSES {
            self.known.clear();
        }
        let mut is_surprise = false;
        let guess = self.known.entry(context).or_insert_with(|| {
            is_surprise = true;
            Guess {
                site,
                module,
                opens_call,
                is_ambiguous: false,
                has_hidden_suspect: false,
                uses: 0,
                recent_uses: (0, 0),
            }
        });
        guess.opens_call |= opens_call;
        guess.has_hidden_suspect |= is_suspect;
        if (guess.site, guess.module) != (site, module) && !guess.is_ambiguous {
            (guess.is_ambiguous, is_surprise) = (true, true);
        }
        if is_surprise {
            self.to_trace = TRACED_OPERATORS;
        }
    }
}
