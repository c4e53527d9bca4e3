//! Notices early in a step that it will not be like those that were traced, so that the rest of it can be.
//!
//! A peak can be explained only if the tensors in it were traced as they were made, so waiting for the peak itself would
//! be too late. But a larger batch is already larger at its first storages. So the bytes that a step has added by its
//! n-th allocation are compared with the most that any traced step had added by its own.
//!
//! A host can queue enough work to fill a device within a millisecond, so no other thread could do this in time.

/// A step is unusual once it is above the envelope by 1/N of the usual peak.
const RESOLUTION: i64 = 256;
/// It is long at twice the usual allocations, and so many more. Its passes may be steps themselves.
const LONG_MARGIN: usize = 16;
/// The usual length fades by 1/N with each step.
const FADING: usize = 16;
/// Later allocations are compared with the highest of all.
const MOST_PLACES: usize = 1 << 15;

#[derive(Default)]
pub struct Envelope {
    /// By place, and of all places.
    most_added: Vec<i64>,
    highest: i64,
    usual_length: usize,
    /// The longest of the latest steps, whether or not another has been as long.
    longest: usize,
    /// Of the step that is under way: the bytes at its start, its allocations, and what those that were traced had added.
    start: i64,
    length: usize,
    traced: Vec<(usize, i64)>,
    traced_highest: i64,
}

impl Envelope {
    /// Takes in an allocation, after which `bytes` are in use. Gives whether the step should be traced from here on.
    pub fn allocated(&mut self, bytes: u64, is_traced: bool) -> bool {
        let (place, added) = (self.length, bytes as i64 - self.start);
        self.length += 1;
        if is_traced {
            self.traced.extend((place < MOST_PLACES).then_some((place, added)));
            self.traced_highest = self.traced_highest.max(added);
            return false;
        }
        let usual = self.most_added.get(place).copied().unwrap_or(self.highest);
        added > usual + (self.start + self.highest) / RESOLUTION || self.is_long()
    }

    fn is_long(&self) -> bool {
        self.length > 2 * self.usual_length + LONG_MARGIN
    }

    /// The next step starts with `bytes` in use.
    pub fn end_step(&mut self, bytes: u64) {
        // A step with an evaluation in it says nothing of the others, and the next such step is to be traced as well.
        if !self.is_long() {
            for &(place, added) in &self.traced {
                self.most_added.resize(self.most_added.len().max(place + 1), added);
                self.most_added[place] = self.most_added[place].max(added);
            }
            self.highest = self.highest.max(self.traced_highest);
        }
        let faded = |length: usize| length - length.div_ceil(FADING);
        self.usual_length = faded(self.usual_length).max(self.length.min(self.longest));
        self.longest = faded(self.longest).max(self.length);
        (self.start, self.length, self.traced_highest) = (bytes as i64, 0, 0);
        self.traced.clear();
    }

    pub fn heap_bytes(&self) -> usize {
        self.most_added.capacity() * size_of::<i64>() + self.traced.capacity() * size_of::<(usize, i64)>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a step of `passes`, each of which rises to 20 times `batch` and falls. Gives the first unusual allocation.
    fn step(envelope: &mut Envelope, start: u64, (passes, batch): (usize, u64), is_traced: bool) -> Option<usize> {
        let levels = (0..passes).flat_map(|_| 1..=20).map(|layer| start + layer * batch);
        let unusual = Vec::from_iter(levels.map(|bytes| envelope.allocated(bytes, is_traced)));
        envelope.end_step(start);
        unusual.iter().position(|&is_unusual| is_unusual)
    }

    fn trained() -> Envelope {
        let mut envelope = Envelope::default();
        (0..4).for_each(|_| _ = step(&mut envelope, 5000, (1, 1000), true));
        envelope
    }

    #[test]
    fn a_larger_batch_shows_at_once_and_is_usual_when_it_has_been_traced() {
        let mut envelope = trained();
        assert_eq!([1000, 600, 1200].map(|batch| step(&mut envelope, 5000, (1, batch), false)), [None, None, Some(0)]);
        step(&mut envelope, 5000, (1, 1200), true);
        assert_eq!(step(&mut envelope, 5000, (1, 1200), false), None);
    }

    #[test]
    fn every_evaluation_is_unusual_and_none_hides_a_larger_batch() {
        let mut envelope = trained();
        step(&mut envelope, 5000, (50, 3000), true);
        assert_eq!(step(&mut envelope, 5000, (1, 1200), false), Some(0));
        assert!(step(&mut envelope, 5000, (50, 500), false).is_some_and(|place| place < 3 * 20));
    }

    #[test]
    fn a_long_step_that_comes_every_few_steps_is_usual() {
        let mut envelope = trained();
        let mut round = |is_traced| [1, 1, 30].map(|passes| step(&mut envelope, 5000, (passes, 1000), is_traced));
        (0..4).for_each(|_| _ = round(true));
        assert_eq!(round(false), [None; 3]);
    }

    #[test]
    fn what_was_there_at_the_start_of_a_step_does_not_count() {
        let mut envelope = trained();
        envelope.end_step(90_000);
        assert_eq!(step(&mut envelope, 90_000, (1, 1000), false), None);
    }
}
