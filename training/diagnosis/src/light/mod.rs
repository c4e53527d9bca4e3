//! Decides which steps light mode traces.
//!
//! It follows what is free to read on every step, and what spot checks leave alive. When either rises, a *window* of
//! steps is traced in full, in which the review works as it always does.

mod gauge;
mod spot_checks;
mod window;

use leaktop_protocol::event::{Sample, Tracing};

use self::gauge::Gauge;
use self::spot_checks::SpotChecks;
use self::window::Window;
use crate::policy::light::{BACKOFF, LEAP_STEPS, LEARNING_STEPS};
use crate::policy::pace::REVIEW_EVERY;
use crate::policy::rapid::LEAST_RISE_DIVISOR;
use crate::series::HeapGrowth;

/// How the diagnosis stands.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// The steps that growth must span.
    pub span: u64,
    /// Further traced steps would tell more.
    pub is_inquiring: bool,
    /// Something that grows has been found: a leak or not, of tensors or of the heap.
    pub has_explanation: bool,
    pub has_cases: bool,
    /// A fix is on, or about to be.
    pub must_trace: bool,
}

#[derive(Debug)]
pub struct TracingPlan {
    window: Option<Window>,
    is_held: bool,
    /// The user has asked for the window to end.
    is_called_off: bool,
    heap: Gauge,
    devices: Vec<Gauge>,
    spots: SpotChecks,
    /// The resident memory, and then each device's, when it last leapt.
    levels: Vec<u64>,
    /// Known growth is looked at again from this step on, and then after a longer wait than this one.
    next_recheck: u64,
    wait: u64,
    /// Whether the last window left spot checks nothing new to find.
    are_survivors_known: bool,
}

impl Default for TracingPlan {
    fn default() -> Self {
        let window = Some(Window::new(0, LEARNING_STEPS, 0, 0));
        let (is_held, is_called_off, heap, devices, spots, levels, next_recheck, wait, are_survivors_known) =
            Default::default();
        Self { window, is_held, is_called_off, heap, devices, spots, levels, next_recheck, wait, are_survivors_known }
    }
}

impl TracingPlan {
    /// Holds tracing on, or ends it as soon as no fix needs it.
    pub fn hold(&mut self, on: bool) {
        (self.is_held, self.is_called_off) = (on, !on);
    }

    /// Takes in a step.
    pub fn observe(&mut self, sample: &Sample, program_heap: Option<u64>, progress: Progress) {
        let step = sample.step;
        self.read_gauges(sample, program_heap, progress.span);
        let has_leapt = self.has_leapt(sample);
        if sample.is_counted() {
            let is_known = self.window.is_some() || (self.are_survivors_known && step < self.next_recheck);
            let is_record = self.spots.observe(sample);
            self.spots.plan(step, is_record && !is_known);
            self.window.iter_mut().for_each(|window| window.observe(sample));
        }
        match &mut self.window {
            Some(window) if has_leapt => window.earliest_end = window.earliest_end.max(step + LEAP_STEPS),
            Some(_) => {}
            None if has_leapt => self.begin(step, LEAP_STEPS, 0),
            None => self.begin_if_growing(step, progress),
        }
        self.follow(step, progress);
    }

    /// Takes in a change of wish or need between two steps.
    pub fn follow(&mut self, step: u64, progress: Progress) {
        let is_called_off = std::mem::take(&mut self.is_called_off);
        let is_needed = self.is_held || progress.must_trace;
        if is_needed && self.window.is_none() {
            self.begin(step, 0, 0);
        }
        let Some(window) = self.window else { return };
        let awaits_case = !progress.has_cases && window.is_rising(step, progress.span);
        let is_unexplained = awaits_case || (!progress.has_explanation && self.is_growing());
        let is_unexplained = is_unexplained && step < window.latest_end;
        let is_settled = step >= window.earliest_end && !progress.is_inquiring && !is_unexplained;
        if !is_needed && (is_settled || is_called_off) {
            self.wait = (2 * self.wait).max(BACKOFF * (step - window.began));
            self.next_recheck = step + self.wait;
            self.are_survivors_known = progress.has_cases || window.is_for_survivors || is_called_off;
            self.devices.iter_mut().chain([&mut self.heap]).for_each(|gauge| gauge.settle(step));
            self.window = None;
        }
    }

    /// How the step after `step` is traced.
    pub fn plan_after(&self, step: u64) -> Tracing {
        match self.window {
            Some(_) if self.is_held => Tracing::Held,
            Some(_) => Tracing::On,
            None if self.spots.is_due_after(step) => Tracing::Spot,
            None => Tracing::Off,
        }
    }

    /// The step after which the present window began.
    pub fn traced_since(&self) -> Option<u64> {
        self.window.map(|window| window.began)
    }

    /// What the heap has been seen to do, whatever that is due to.
    pub fn heap_growth(&self, step: u64, span: u64) -> Option<HeapGrowth> {
        Some(HeapGrowth { trend: self.heap.trend?, gain: self.heap.gain(step, span) })
    }

    fn gauges(&self) -> impl Iterator<Item = &Gauge> {
        self.devices.iter().chain([&self.heap])
    }

    /// Whether a gauge grows that did not when tracing last ended.
    pub fn has_new_growth(&self) -> bool {
        self.gauges().any(Gauge::is_new)
    }

    fn is_growing(&self) -> bool {
        self.gauges().any(|gauge| gauge.trend.is_some())
    }

    fn read_gauges(&mut self, sample: &Sample, program_heap: Option<u64>, span: u64) {
        let step = sample.step;
        if step < LEARNING_STEPS {
            return;
        }
        self.devices.resize_with(sample.devices.len().max(self.devices.len()), Gauge::default);
        let readings = sample.devices.iter().map(|device| device.requested.or(device.pinned));
        for (gauge, bytes) in self.devices.iter_mut().zip(readings).chain([(&mut self.heap, program_heap)]) {
            bytes.into_iter().for_each(|bytes| gauge.observe(step, bytes));
            if step.is_multiple_of(REVIEW_EVERY) {
                gauge.review(step, span);
            }
        }
    }

    /// Whether a memory has risen by so much of its size that there is no time to wait for a trend.
    fn has_leapt(&mut self, sample: &Sample) -> bool {
        let devices = sample.devices.iter().map(|device| (device.requested, device.room));
        let mut has_leapt = false;
        for (index, (level, room)) in [(sample.rss, sample.host_free)].into_iter().chain(devices).enumerate() {
            let (level, room) = (level.unwrap_or(0), room.or(level).unwrap_or(0));
            if index == self.levels.len() {
                self.levels.push(level);
            }
            if level > self.levels[index] + (level + room) / LEAST_RISE_DIVISOR {
                (self.levels[index], has_leapt) = (level, true);
            }
        }
        // Every program sets itself up in its first steps.
        has_leapt && 2 * sample.step > LEARNING_STEPS
    }

    fn begin_if_growing(&mut self, step: u64, progress: Progress) {
        let is_due = step >= self.next_recheck && (progress.has_cases || self.is_growing());
        let may_have_ended = progress.has_cases && self.gauges().any(Gauge::has_slowed);
        if is_due || may_have_ended || self.spots.pile_up() || self.gauges().any(|gauge| gauge.has_news(step)) {
            // A leak that rises once an epoch needs as long again as it took to show.
            let age = self.gauges().filter_map(|gauge| gauge.trend).map(|trend| step - trend.since).max();
            self.begin(step, progress.span.max(self.period()) + 2 * REVIEW_EVERY, 2 * age.unwrap_or(1) + progress.span);
        }
    }

    fn begin(&mut self, step: u64, fewest: u64, most: u64) {
        let mut window = Window::new(step, fewest, most, self.period());
        window.is_for_survivors = self.spots.pile_up();
        self.window = Some(window);
    }

    /// The longest wait between two rises that is usual for a gauge that grows.
    fn period(&self) -> u64 {
        self.gauges().filter_map(Gauge::period).max().unwrap_or(0)
    }

    pub fn heap_bytes(&self) -> usize {
        self.gauges().map(Gauge::heap_bytes).sum()
    }
}

#[cfg(test)]
mod tests;
