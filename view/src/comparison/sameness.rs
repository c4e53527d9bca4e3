//! Tells whether a lane trains as the unfixed one does, step by step and bit for bit.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use leaktop_protocol::event::Sample;
use rustc_hash::FxBuildHasher;

/// One side waits for the other for at most this many steps. Later ones go uncompared until there is room.
const MOST_WAITING: usize = 1 << 18;

/// What a step shows of training. The user's other scalars may be timings, so they are the last resort.
const DIGEST: usize = 0;
const LOSS: usize = 1;
const OTHER_SCALARS: usize = 2;
const SIGNS: usize = 3;

/// A step, reduced to a hash of each sign that it has.
#[derive(Clone, Copy, Debug)]
pub struct Fingerprint {
    step: u64,
    signs: [Option<u64>; SIGNS],
}

impl Fingerprint {
    pub fn of(sample: &Sample) -> Self {
        let bits = |value: &Option<f64>| value.unwrap_or(f64::NAN).to_bits();
        let others = sample.scalars.iter().filter(|(name, _)| *name != "loss");
        let others = others.fold(None, |hash, (name, value)| Some(FxBuildHasher.hash_one((hash, name, bits(value)))));
        let digest = sample.digest.as_ref().map(|digest| FxBuildHasher.hash_one(digest));
        Self { step: sample.step, signs: [digest, sample.scalars.get("loss").map(bits), others] }
    }
}

/// How one sign has compared so far.
#[derive(Clone, Copy, Debug, Default)]
struct Record {
    last_compared: Option<u64>,
    first_difference: Option<u64>,
}

/// The steps of one lane, matched with those of the unfixed lane as they arrive.
#[derive(Debug, Default)]
pub struct Pairing {
    /// The steps that the other side has yet to reach: the unfixed lane's, then this lane's.
    waiting: [VecDeque<Fingerprint>; 2],
    records: [Record; SIGNS],
}

impl Pairing {
    pub fn push(&mut self, is_unfixed: bool, fingerprint: Fingerprint) {
        let [unfixed, fixed] = &mut self.waiting;
        let (own, theirs) = if is_unfixed { (unfixed, fixed) } else { (fixed, unfixed) };
        // Either side may have dropped samples.
        theirs.drain(..theirs.partition_point(|other| other.step < fingerprint.step));
        match theirs.front() {
            Some(other) if other.step == fingerprint.step => {
                for (record, pair) in self.records.iter_mut().zip(fingerprint.signs.into_iter().zip(other.signs)) {
                    let (Some(one), Some(other)) = pair else { continue };
                    record.last_compared = Some(fingerprint.step);
                    record.first_difference = record.first_difference.or((one != other).then_some(fingerprint.step));
                }
            }
            None if own.len() < MOST_WAITING => own.push_back(fingerprint),
            _ => {}
        }
    }
}

/// Whether a lane trains as the unfixed one does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sameness {
    Same,
    DiffersFrom(u64),
    /// Lanes differed while none had a fix on.
    NotRepeatable,
    Unknown,
}

/// Judges each pairing, given the steps that were complete when a fix first acted on either side of it.
pub fn judge(lanes: &[(&Pairing, Option<u64>)]) -> Vec<Sameness> {
    let is_seen = |sign: usize| lanes.iter().any(|(pairing, _)| pairing.records[sign].last_compared.is_some());
    let is_noisy = |sign: usize| {
        lanes.iter().any(|(pairing, fixed_at)| {
            pairing.records[sign].first_difference.is_some_and(|step| fixed_at.is_none_or(|fixed| step <= fixed))
        })
    };
    let Some(surest) = [DIGEST, LOSS, OTHER_SCALARS].into_iter().find(|&sign| is_seen(sign)) else {
        return vec![Sameness::Unknown; lanes.len()];
    };
    // A digest that starts after the fix has had no chance to show noise, so the loss has a say.
    let has_digest_agreed = lanes.iter().any(|(pairing, _)| pairing.records[DIGEST].first_difference.is_none());
    if is_noisy(surest) || (is_noisy(LOSS) && !has_digest_agreed) {
        return vec![Sameness::NotRepeatable; lanes.len()];
    }
    let signs = [surest, if is_noisy(LOSS) { surest } else { LOSS }];
    let of_lane = |(pairing, fixed_at): &(&Pairing, Option<u64>)| {
        let records = signs.map(|sign| pairing.records[sign]);
        match records.iter().filter_map(|record| record.first_difference).min() {
            Some(step) => Sameness::DiffersFrom(step),
            None if records.iter().any(|record| record.last_compared > *fixed_at) => Sameness::Same,
            None => Sameness::Unknown,
        }
    };
    lanes.iter().map(of_lane).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fingerprint(step: u64, scalars: &[(&str, f64)], digest: Option<u64>) -> Fingerprint {
        let scalars = scalars.iter().map(|&(name, value)| (name.to_owned(), Some(value))).collect();
        Fingerprint::of(&Sample { step, scalars, digest: digest.map(|digest| digest.to_string()), ..Sample::default() })
    }

    /// The fix comes after step 10. `step` gives a step's fingerprint in the unfixed lane or the other.
    fn compared(step: impl Fn(u64, bool) -> Fingerprint) -> Sameness {
        let mut pairing = Pairing::default();
        for is_unfixed in [true, false] {
            let dropped = if is_unfixed { 5 } else { 7 };
            (1..=30).filter(|n| n % dropped != 0).for_each(|n| pairing.push(is_unfixed, step(n, is_unfixed)));
        }
        judge(&[(&pairing, Some(10))])[0]
    }

    fn apart_from(first: u64, step: u64, is_unfixed: bool) -> u64 {
        step + u64::from(step >= first && !is_unfixed)
    }

    #[test]
    fn the_first_step_that_differs_after_the_fix_is_named() {
        let by_loss = |first| compared(|n, side| fingerprint(n, &[("loss", apart_from(first, n, side) as f64)], None));
        assert_eq!([99, 13, 9].map(by_loss), [Sameness::Same, Sameness::DiffersFrom(13), Sameness::NotRepeatable]);
        assert_eq!(compared(|n, side| fingerprint(n, &[], Some(apart_from(12, n, side)))), Sameness::DiffersFrom(12));
    }

    #[test]
    fn a_timing_among_the_scalars_counts_only_when_there_is_nothing_better() {
        let seconds = |n, side| ("seconds", apart_from(1, n, side) as f64);
        assert_eq!(compared(|n, side| fingerprint(n, &[seconds(n, side)], Some(n))), Sameness::Same);
        assert_eq!(compared(|n, side| fingerprint(n, &[seconds(n, side), ("loss", 1.0)], None)), Sameness::Same);
        assert_eq!(compared(|n, side| fingerprint(n, &[seconds(n, side)], None)), Sameness::NotRepeatable);
    }

    #[test]
    fn with_nothing_to_compare_after_the_fix_it_is_unknown() {
        assert_eq!(compared(|n, _| fingerprint(n, &[], None)), Sameness::Unknown);
        assert_eq!(compared(|n, _| fingerprint(n, &[], (n <= 10).then_some(n))), Sameness::Unknown);
    }
}
