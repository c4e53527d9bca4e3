//! Guesses an operator's site from the one before it, so that a steady loop seldom needs a call stack.
//!
//! A guess is keyed by the previous site, the operator, the depth of the native stack and the scopes.
//! It is checked against a real stack at first, and ever more rarely after. One that has been wrong
//! is never trusted again, and after any surprise the rest of the step is traced.

use leaktop_protocol::site::SiteId;
use rustc_hash::FxHashMap;

/// Steps that are traced whole: the first few, and one in so many after them.
const FIRST_TRACED_STEPS: u64 = 3;
const TRACE_EVERY: u64 = 251;
/// Operators traced after a surprise, or in a traced step, if the step does not end sooner.
const TRACED_OPERATORS: u32 = 4096;
const MOST_GUESSES: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Context {
    pub previous: SiteId,
    pub op: usize,
    pub stack_depth: usize,
    pub scopes: u64,
}

#[derive(Clone, Copy)]
pub struct Guess {
    pub site: SiteId,
    /// It has been the first operator of an outermost module call.
    pub opens_call: bool,
    is_ambiguous: bool,
    uses: u32,
}

/// One thread's guesses.
#[derive(Default)]
pub struct Guesses {
    known: FxHashMap<Context, Guess>,
    step: Option<u64>,
    to_trace: u32,
}

impl Guesses {
    /// The guess for `context`, unless a real stack is due.
    pub fn guess(&mut self, context: &Context, step: u64) -> Option<Guess> {
        if self.step.replace(step) != Some(step) {
            let is_traced = step < FIRST_TRACED_STEPS || step.is_multiple_of(TRACE_EVERY);
            self.to_trace = if is_traced { TRACED_OPERATORS } else { 0 };
        }
        if self.to_trace > 0 {
            self.to_trace -= 1;
            return None;
        }
        let guess = self.known.get_mut(context)?;
        guess.uses = guess.uses.wrapping_add(1);
        (!guess.is_ambiguous && !guess.uses.is_power_of_two()).then_some(*guess)
    }

    /// Takes what a real stack showed.
    pub fn learn(&mut self, context: Context, site: SiteId, opens_call: bool) {
        if self.known.len() >= MOST_GUESSES {
            self.known.clear();
        }
        let mut is_surprise = false;
        let guess = self.known.entry(context).or_insert_with(|| {
            is_surprise = true;
            Guess { site, opens_call, is_ambiguous: false, uses: 0 }
        });
        guess.opens_call |= opens_call;
        if guess.site != site && !guess.is_ambiguous {
            (guess.is_ambiguous, is_surprise) = (true, true);
        }
        if is_surprise {
            self.to_trace = TRACED_OPERATORS;
        }
    }
}
