//! One figure over the steps of a run, in bounded memory.

/// The lowest and highest value over some steps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Extent {
    /// The floor.
    pub min: f64,
    /// The peak.
    pub max: f64,
}

impl Extent {
    /// The extent of both.
    pub fn join(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max) }
    }

    /// How far up a value is, from 0 at the floor to 1 at the peak.
    pub fn share(self, value: f64) -> f64 {
        // Halved, since the range of a diverging loss may itself overflow.
        let range = self.max / 2.0 - self.min / 2.0;
        if range > 0.0 { ((value / 2.0 - self.min / 2.0) / range).clamp(0.0, 1.0) } else { 0.0 }
    }
}

/// The changes from step `first` to step `last`. NaN is unknown, which `min` and `max` pass over.
#[derive(Clone, Copy, Debug)]
struct Bucket {
    first: u64,
    last: u64,
    extent: Extent,
    /// The value at `last`. It holds until the next bucket.
    end: f64,
}

impl Bucket {
    fn absorb(&mut self, later: &Self) {
        self.last = self.last.max(later.last);
        self.extent = self.extent.join(later.extent);
        self.end = later.end;
    }
}

/// The changes of a figure: the latest ones in full, the older ones merged with their floors and peaks kept.
#[derive(Debug, Default)]
pub struct Series {
    buckets: Vec<Bucket>,
}

impl Series {
    pub(super) const BUCKET_BYTES: usize = size_of::<Bucket>();

    /// Takes the value at a step, keeping at most `limit` buckets. A step that goes backward joins the last bucket.
    pub(crate) fn push(&mut self, step: u64, value: f64, limit: usize) {
        let bucket = Bucket { first: step, last: step, extent: Extent { min: value, max: value }, end: value };
        match self.buckets.last_mut() {
            Some(last) if last.end.to_bits() == value.to_bits() => {}
            Some(last) if last.last >= step => last.absorb(&bucket),
            // Most sites never change again.
            None => self.buckets = vec![bucket],
            Some(_) => {
                if self.buckets.len() >= limit {
                    self.thin(limit);
                }
                self.buckets.push(bucket);
            }
        }
    }

    /// Leaves the last quarter of `limit` as it is, and merges what came before into at most half of `limit`.
    fn thin(&mut self, limit: usize) {
        let recent = self.buckets.split_off(self.buckets.len() - limit / 4);
        let span = recent[0].first - self.buckets[0].first;
        // Widths are powers of two, so that the edges of a later thinning fall on those of this one.
        let shift = u64::BITS - (span / (limit as u64 / 2 - 1)).leading_zeros();
        self.buckets.dedup_by(|later, earlier| {
            let together = later.first >> shift == earlier.first >> shift;
            if together {
                earlier.absorb(later);
            }
            together
        });
        self.buckets.extend(recent);
    }

    /// Gives up the memory beyond `limit` buckets.
    pub(super) fn shrink(&mut self, limit: usize) {
        if self.buckets.len() > limit {
            self.thin(limit);
        }
        self.buckets.shrink_to(limit);
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.capacity() * Self::BUCKET_BYTES
    }

    pub(super) fn capacity(&self) -> usize {
        self.buckets.capacity()
    }

    /// The buckets that bear on `from..=to`, the first of which may have begun, or ended, before.
    fn over(&self, from: u64, to: u64) -> impl Iterator<Item = &Bucket> {
        let start = self.buckets.partition_point(|bucket| bucket.first <= from).saturating_sub(1);
        self.buckets[start..].iter().take_while(move |bucket| bucket.first <= to)
    }

    /// The steps at which its value is known exactly, and may have changed.
    pub(crate) fn steps(&self) -> impl Iterator<Item = u64> {
        self.buckets.iter().map(|bucket| bucket.last)
    }

    /// The value at a step. Within a merged stretch, it is the value at the stretch's end.
    pub fn at(&self, step: u64) -> Option<f64> {
        self.over(step, step).next().map(|bucket| bucket.end).filter(|value| !value.is_nan())
    }

    /// The floor and peak of `from..=to`. A merged stretch that reaches into it counts in full, so no peak is lost.
    pub fn extent(&self, from: u64, to: u64) -> Option<Extent> {
        let held = |bucket: &Bucket| Extent { min: bucket.end, max: bucket.end };
        let extents = self.over(from, to).map(|bucket| if bucket.last < from { held(bucket) } else { bucket.extent });
        extents.reduce(Extent::join).filter(|extent| !extent.min.is_nan())
    }

    /// The floor of `from..=to`. It takes nothing from before `from`, which would pass for growth.
    pub(super) fn floor(&self, from: u64, to: u64) -> Option<f64> {
        let floors = self.over(from, to).map(|bucket| if bucket.first < from { bucket.end } else { bucket.extent.min });
        floors.reduce(f64::min).filter(|floor| !floor.is_nan())
    }

    /// The slope of the floor from step `from` to step `to`. `None` for a single step, or an unknown value.
    ///
    /// It describes what a chart shows between any two steps. Whether that is a leak is for the diagnosis to say.
    pub fn slope(&self, from: u64, to: u64) -> Option<f64> {
        slope(from, to, |from, to| self.floor(from, to))
    }

    /// The same for a count, which was zero until it was first mentioned.
    pub(super) fn slope_from_zero(&self, from: u64, to: u64) -> f64 {
        let floor = |from, to| if self.buckets.first()?.first > from { Some(0.0) } else { self.floor(from, to) };
        slope(from, to, floor).unwrap_or(0.0)
    }
}

/// The rise per step from the floor of the first half of `from..=to` to that of the second.
fn slope(from: u64, to: u64, floor: impl Fn(u64, u64) -> Option<f64>) -> Option<f64> {
    let middle = (from < to).then(|| from + (to - from).div_ceil(2))?;
    Some((floor(middle, to)? - floor(from, middle - 1)?) / (middle - from) as f64)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn series(limit: usize, steps: u64, value: impl Fn(u64) -> u64) -> Series {
        let mut series = Series::default();
        (1..=steps).for_each(|step| series.push(step, value(step) as f64, limit));
        series
    }

    #[test]
    fn thinning_keeps_a_lone_peak_near_its_step_and_recent_steps_in_full() {
        let series = series(256, 100_000, |step| if step == 31_337 { 9_000 } else { 100 + step % 7 });
        assert_eq!(series.capacity(), 256);
        assert_eq!(series.extent(31_337, 31_337), Some(Extent { min: 100.0, max: 9_000.0 }));
        assert_eq!(series.extent(34_000, 100_000), Some(Extent { min: 100.0, max: 106.0 }));
        assert!((99_940..=100_000).all(|step| series.at(step) == Some((100 + step % 7) as f64)));
    }

    #[test]
    fn the_slope_is_that_of_the_floor_under_a_sawtooth() {
        assert_eq!(series(1_024, 400, |step| 3 * step + 1_000 * (step % 20)).slope(100, 299), Some(3.0));
        assert_eq!(series(1_024, 400, |step| 1_000 * (step % 20)).slope(7, 390), Some(0.0));
    }

    #[test]
    fn a_plateau_does_not_inherit_growth_from_the_merged_steps_before_it() {
        let series = series(16, 10_000, |step| step.min(5_000));
        assert_eq!(series.slope(5_000, 10_000), Some(0.0));
    }

    #[test]
    fn unknown_is_a_gap() {
        let mut series = Series::default();
        [(5, 1.0), (6, f64::NAN), (9, 2.0)].into_iter().for_each(|(step, value)| series.push(step, value, 8));
        assert_eq!([4, 5, 7, 9].map(|step| series.at(step)), [None, Some(1.0), None, Some(2.0)]);
        assert_eq!(series.extent(6, 8), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 128, ..ProptestConfig::default() })]

        #[test]
        fn any_steps_in_any_order_keep_the_bound_the_extremes_and_the_last_value(
            points in prop::collection::vec((any::<u64>(), 0..64u32, 0..1_000u32), 1..300),
            sorted: bool,
        ) {
            let mut points: Vec<_> = points.iter().map(|&(step, shift, value)| (step >> shift, value)).collect();
            if sorted {
                points.sort_by_key(|point| point.0);
            }
            let mut series = Series::default();
            points.iter().for_each(|&(step, value)| series.push(step, value.into(), 8));
            let values = points.iter().map(|point| f64::from(point.1));
            let expected = values.clone().map(|value| Extent { min: value, max: value }).reduce(Extent::join);
            prop_assert!(series.capacity() <= 8);
            prop_assert_eq!(series.extent(0, u64::MAX), expected);
            prop_assert_eq!(series.at(u64::MAX), values.clone().next_back());
            prop_assert!(series.slope_from_zero(0, u64::MAX).is_finite());
        }
    }
}
