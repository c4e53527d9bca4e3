//! The bytes in use on one device, as they rise and fall within a step.

use leaktop_protocol::site::SiteId;

use super::storages::Storages;
use crate::shim::{AllocatorFacts, Device};

/// Differences of less than 1/N are not worth a reading, or a census.
const RESOLUTION: u64 = 128;
/// A loop is looked at whenever it has taken another 1/N of the room that is left.
const STRIDES: u64 = 64;
/// With the room unknown, that is this part of what is in use, or this many bytes.
const BLIND_STRIDES: u64 = 16;
const BLIND_STRIDE: u64 = 16 << 20;
/// A peak stays the usual one for a while: it fades by 1/N with each step.
const FADING: u64 = 16;

pub enum Source {
    /// With its own peak as it last stood. That is never reset, since the program may read it.
    Allocator {
        last_peak: u64,
    },
    Storages(Storages),
}

/// An operator's place in the run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    /// Counted from 1.
    pub step: u64,
    pub site: Option<SiteId>,
    pub in_optimizer: bool,
}

pub struct Level {
    pub device: Device,
    pub source: Source,
    /// At the latest reading.
    pub now: u64,
    /// That, and all that has been made since.
    pub bound: u64,
    pub step_peak: u64,
    /// The step's highest reading outside the optimizer, whose later steps are not watched.
    pub outline: u64,
    /// The outline and the peak of the latest step that had a peak above its outline.
    hidden: Option<(u64, u64)>,
    usual_peak: u64,
    pub record: (u64, Moment),
    /// The latest reading, or the record if that reading has set it. It is what a census would be of.
    pub candidate: (u64, Moment),
    /// The bytes of the last census.
    pub counted: u64,
    pub room: Option<u64>,
    /// The lowest that a pass has begun with since the last look at its loop.
    mark: u64,
}

impl Level {
    pub fn new(device: Device, source: Source) -> Self {
        let (now, bound, step_peak, outline, hidden, usual_peak, record, counted, room, mark) = Default::default();
        Self {
            device,
            source,
            now,
            bound,
            step_peak,
            outline,
            hidden,
            usual_peak,
            record,
            candidate: record,
            counted,
            room,
            mark,
        }
    }

    /// Up to here, a reading could show no new peak.
    pub fn ceiling(&self) -> u64 {
        self.outline + self.outline.max(self.usual_peak) / RESOLUTION
    }

    /// Gives the allocator's peak if that is new.
    pub fn take_facts(&mut self, facts: AllocatorFacts, moment: Moment) -> Option<u64> {
        let (record, mut new_peak) = (self.record.0, None);
        // Whether it has risen or been reset, a new figure was reached since the last reading.
        if let Source::Allocator { last_peak } = &mut self.source
            && std::mem::replace(last_peak, facts.peak) != facts.peak
        {
            self.reach(facts.peak, moment);
            new_peak = Some(facts.peak);
        }
        self.take_reading(facts.requested, moment);
        if self.record.0 > record {
            self.candidate = self.record;
        }
        new_peak
    }

    /// Ends a step that was not traced, with `now` in use after a peak of about `peak`. Gives the step's peak.
    pub fn pass_over_step(&mut self, now: u64, peak: u64, moment: Moment) -> u64 {
        self.reach(peak.max(now), moment);
        let peak = self.step_peak;
        (self.now, self.bound, self.candidate) = (now, now, (now, moment));
        (self.step_peak, self.outline, self.mark) = (now, now, now);
        peak
    }

    pub fn take_reading(&mut self, bytes: u64, moment: Moment) {
        (self.now, self.bound, self.candidate) = (bytes, bytes, (bytes, moment));
        if !moment.in_optimizer {
            self.outline = self.outline.max(bytes);
        }
        self.reach(bytes, moment);
    }

    fn reach(&mut self, bytes: u64, moment: Moment) {
        self.step_peak = self.step_peak.max(bytes);
        if bytes > self.record.0 {
            self.record = (bytes, moment);
        }
    }

    pub fn ask_for_census(&mut self) {
        self.counted -= 2 * self.counted / RESOLUTION;
    }

    pub fn wants_census(&self) -> bool {
        self.candidate.0 > self.counted + self.counted / RESOLUTION
    }

    /// Takes in the start of a pass. Gives whether its loop is worth a look: what fitted before is no threat.
    pub fn has_piled_up(&mut self, even_if_usual: bool) -> bool {
        let stride = self.room.map_or(BLIND_STRIDE.max(self.now / BLIND_STRIDES), |room| room / STRIDES);
        let has_piled_up = self.now > self.mark + stride && (even_if_usual || self.now > self.usual_peak);
        self.mark = if has_piled_up { self.now } else { self.mark.min(self.now) };
        has_piled_up
    }

    pub fn may_have_piled_up(&self, even_if_usual: bool) -> bool {
        even_if_usual || self.bound > self.usual_peak
    }

    /// Gives the step's peak. Call it after a last reading.
    pub fn end_step(&mut self) -> u64 {
        // An allocator shows scratch space only when that sets a record. A step that reads the same has needed it too.
        let is_same = |(outline, _): &(u64, u64)| outline.abs_diff(self.outline) <= 2 * outline / RESOLUTION;
        let peak = self.hidden.filter(is_same).map_or(0, |(_, peak)| peak).max(self.step_peak);
        if self.step_peak > self.outline {
            self.hidden = Some((self.outline, self.step_peak));
        }
        self.usual_peak = peak.max(self.usual_peak - self.usual_peak / FADING);
        (self.step_peak, self.outline, self.mark) = (self.now, self.now, self.now);
        peak
    }
}
