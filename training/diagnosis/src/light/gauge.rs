//! A figure that can be read without tracing, and what is already known of its growth.

use crate::policy::heap::CACHE_BYTES;
use crate::policy::light::NEWS_FACTOR;
use crate::policy::pace::LEAST_RATE;
use crate::series::{Floor, Trend};

#[derive(Debug, Default)]
pub struct Gauge {
    floor: Floor,
    /// As of the last review.
    pub trend: Option<Trend>,
    /// Its rate and its gain when tracing last ended.
    known: Option<(f64, f64)>,
}

impl Gauge {
    pub fn observe(&mut self, step: u64, bytes: u64) {
        self.floor.observe(step, bytes as i64);
    }

    pub fn review(&mut self, step: u64, span: u64) {
        self.trend = self.floor.trend(step, span).filter(|trend| trend.lasting && trend.rate >= LEAST_RATE);
    }

    /// What the trend has added at an even pace.
    pub fn gain(&self, step: u64, span: u64) -> f64 {
        self.trend.and_then(|_| self.floor.steady(step, span)).map_or(0.0, |steady| steady.gain)
    }

    /// The usual wait between two rises. A drift that came before most of the gain may have had far longer ones.
    pub fn period(&self) -> Option<u64> {
        self.trend.map(|trend| trend.period.min(self.floor.late_wait(trend.since)))
    }

    /// Whether it grows much faster than is known, or has by now gained much more.
    pub fn has_news(&self, step: u64) -> bool {
        self.trend.is_some_and(|trend| {
            let gain = trend.rate * (step - trend.since) as f64;
            self.known.is_none_or(|(rate, known)| {
                trend.rate > rate * NEWS_FACTOR || gain > CACHE_BYTES.max(known * NEWS_FACTOR)
            })
        })
    }

    pub fn is_new(&self) -> bool {
        self.trend.is_some() && self.known.is_none()
    }

    /// Whether the growth that was known is over.
    pub fn has_slowed(&self) -> bool {
        self.known.is_some_and(|(rate, _)| self.trend.is_none_or(|trend| trend.rate * NEWS_FACTOR < rate))
    }

    pub fn settle(&mut self, step: u64) {
        self.known = self.trend.map(|trend| (trend.rate, trend.rate * (step - trend.since) as f64));
    }

    pub fn heap_bytes(&self) -> usize {
        self.floor.heap_bytes()
    }
}
