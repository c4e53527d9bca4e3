//! Many series under one budget of memory.

use super::series::Series;

/// With fewer buckets, thinning would have nothing to keep.
const MIN_LIMIT: usize = 8;

/// Numbered series. When together they outgrow the budget, the longest ones lose half their detail.
#[derive(Debug)]
pub(super) struct SeriesSet {
    series: Vec<Series>,
    /// The most buckets in one series: a power of two.
    limit: usize,
    /// In bytes.
    budget: usize,
    /// The buckets allocated, counted as they come so that the size is known at no cost.
    buckets: usize,
}

impl SeriesSet {
    pub(super) fn new(limit: usize, budget: usize) -> Self {
        Self { series: Vec::new(), limit, budget, buckets: 0 }
    }

    pub(super) fn set_budget(&mut self, budget: usize) {
        self.budget = budget;
        self.fit();
    }

    pub(super) fn get(&self, index: usize) -> Option<&Series> {
        self.series.get(index)
    }

    pub(super) fn push(&mut self, index: usize, step: u64, value: f64) {
        if index >= self.series.len() {
            self.series.resize_with(index + 1, Series::default);
        }
        let series = &mut self.series[index];
        let before = series.capacity();
        series.push(step, value, self.limit);
        if series.capacity() > before {
            self.buckets += series.capacity() - before;
            self.fit();
        }
    }

    fn fit(&mut self) {
        while self.buckets * Series::BUCKET_BYTES > self.budget && self.limit > MIN_LIMIT {
            self.limit /= 2;
            self.series.iter_mut().for_each(|series| series.shrink(self.limit));
            self.buckets = self.series.iter().map(Series::capacity).sum();
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.buckets * Series::BUCKET_BYTES + self.series.capacity() * size_of::<Series>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_series_share_the_budget_and_keep_their_peaks() {
        let budget = 64 << 10;
        let mut set = SeriesSet::new(1_024, budget);
        for step in 1..=5_000 {
            for index in 0..20 {
                set.push(index, step, if step == 100 * index as u64 + 1 { 1e9 } else { (step % 7) as f64 });
                assert!(set.buckets * Series::BUCKET_BYTES <= budget);
            }
        }
        assert_eq!(set.buckets, set.series.iter().map(Series::capacity).sum::<usize>());
        assert!(set.series.iter().all(|series| series.extent(0, 5_000).unwrap().max == 1e9));
    }
}
