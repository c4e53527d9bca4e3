//! Finds the passes of a loop within one step, from nothing but the operators that come round again.
//!
//! One operator is the *anchor*, and each return to it is a pass. An operator whose return encloses several passes
//! belongs to a loop further out, and takes its place. So does any that returns once the anchor has fallen silent.

use leaktop_protocol::site::SiteId;
use rustc_hash::FxHashMap;

use crate::runtime::ModuleId;

/// The anchor's loop is over once this many of its longest passes would have fitted since its last one.
const SILENT_PASSES: u64 = 4;
const MOST_OPERATORS: usize = 1 << 16;

/// The layers of a model share their sites, but not their modules.
pub type Key = (SiteId, ModuleId);

/// How far a loop has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Round {
    /// Tells this loop from the others of its thread.
    pub id: u64,
    /// The passes complete.
    pub passes: u64,
}

#[derive(Clone, Copy)]
struct Anchor {
    key: Key,
    round: Round,
    longest_pass: u64,
    /// When it was last seen, and the time before.
    seen: [u64; 2],
}

/// One thread's loops. Time is counted in its operators.
#[derive(Default)]
pub struct Loops {
    now: u64,
    step: u64,
    step_began: u64,
    last_seen: FxHashMap<Key, u64>,
    last_product: u64,
    anchor: Option<Anchor>,
}

impl Loops {
    /// Takes in an operator of the forward pass. Gives the loop that has come round with it.
    pub fn note(&mut self, key: Key, is_product: bool, step: u64) -> Option<Round> {
        if step != self.step || self.last_seen.len() >= MOST_OPERATORS {
            if self.last_seen.len() >= MOST_OPERATORS {
                self.last_seen.clear();
            }
            (self.step, self.step_began, self.anchor) = (step, self.now, None);
        }
        self.now += 1;
        let now = self.now;
        if is_product {
            self.last_product = now;
        }
        let before = self.last_seen.insert(key, now).filter(|&before| before > self.step_began)?;
        match &mut self.anchor {
            Some(anchor) if anchor.key == key => {
                anchor.round.passes += 1;
                anchor.longest_pass = anchor.longest_pass.max(now - before);
                anchor.seen = [now, before];
            }
            Some(anchor) if before > anchor.seen[1] && !anchor.is_silent(now) => return None,
            anchor => {
                let round = Round { id: now, passes: 1 };
                *anchor = Some(Anchor { key, round, longest_pass: now - before, seen: [now, before] });
            }
        }
        self.round(step)
    }

    /// The loop that is under way, if it runs a model. One that builds or loads a model multiplies nothing.
    pub fn round(&self, step: u64) -> Option<Round> {
        let runs_model = |anchor: &Anchor| self.last_product >= anchor.seen[1];
        self.anchor
            .filter(|anchor| step == self.step && runs_model(anchor) && !anchor.is_silent(self.now))
            .map(|anchor| anchor.round)
    }
}

impl Anchor {
    fn is_silent(&self, now: u64) -> bool {
        now - self.seen[0] > SILENT_PASSES * self.longest_pass
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(operators: &str) -> Option<u64> {
        let mut loops = Loops::default();
        operators.bytes().for_each(|site| _ = loops.note((site.into(), 0), site.is_ascii_lowercase(), 0));
        loops.round(0).map(|round| round.passes)
    }

    #[test]
    fn the_outermost_loop_that_is_under_way_counts() {
        assert_eq!(passes("abcdef"), None);
        assert_eq!(passes(&"abc".repeat(10)), Some(9));
        assert_eq!(passes(&"xlmlmlmyz".repeat(10)), Some(9), "layers within batches");
        assert_eq!(passes(&["ababab", &"vwxyz".repeat(10)].concat()), Some(9), "one loop after another");
        assert_eq!(passes(&"ABC".repeat(10)), None, "no product");
        assert_eq!(passes("ababcdefghijklm"), None, "that loop is over");
    }

    #[test]
    fn a_new_step_is_no_pass() {
        let mut loops = Loops::default();
        assert!((0..5).all(|step| (0..3).all(|site| loops.note((site, 0), true, step).is_none())));
    }
}
