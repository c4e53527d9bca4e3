//! Follows the bytes in use through a traced step, by role, in bounded memory.
//!
//! What a storage is for often shows only after its birth. So a frame is opened with the total alone. Each storage is
//! added to the frames that it lived through when it dies, and those that are still alive when the frames are read.

use leaktop_protocol::peak::{Role, Roles};
use leaktop_protocol::site::SiteId;
use leaktop_protocol::timeline::{MOST_MOMENTS, Phase};

use crate::runtime::ModuleId;
use crate::shim::Device;

/// When a storage was born, and what it is for as far as that is known. It is one word, since every storage has one.
#[derive(Clone, Copy)]
pub struct Stamp(u64);

const ROLE_BITS: u32 = 3;

impl Stamp {
    fn tick(self) -> u64 {
        self.0 >> ROLE_BITS
    }

    pub fn role(self) -> Role {
        Roles::default().all()[(self.0 % (1 << ROLE_BITS)) as usize].0
    }

    pub fn with_role(self, role: Role) -> Self {
        Self(self.tick() << ROLE_BITS | role as u64)
    }
}

/// What the program is running.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    pub site: Option<SiteId>,
    pub module: ModuleId,
    pub phase: Phase,
}

/// Why a moment is offered.
#[derive(Clone, Copy, PartialEq)]
pub enum Cue {
    /// A part of a composite operator has made a storage.
    Part,
    End,
    /// The operator has failed, so this may be the step's last moment, and no higher one may take its place.
    Failure,
}

/// Of some moments in a row, the one with the most in use.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    tick: u64,
    pub operator: u64,
    pub activity: Activity,
    pub in_use: u64,
    /// The storages that were alive at that moment and have died since.
    pub dead: Roles,
}

struct Track {
    device: Device,
    frames: Vec<Frame>,
    /// The moments that one frame stands for.
    stride: u64,
    /// What the allocator had in use beyond the storages at its last reading, such as cuBLAS's workspace.
    beyond_storages: u64,
    /// A peak that the allocator has reached within an operator, and that no frame has yet.
    scratch_peak: u64,
}

#[derive(Default)]
pub struct Journal {
    /// The moments that have been offered in the whole run, and before this step.
    tick: u64,
    first_tick: u64,
    /// The operators that have ended in this step.
    pub operators: u64,
    tracks: Vec<Track>,
}

impl Track {
    fn offer(&mut self, frame: Frame, first_tick: u64, must_stay: bool) {
        let slot = |frame: &Frame, stride: u64| (frame.tick - first_tick - 1) / stride;
        let is_beside = |last: &&mut Frame| {
            slot(last, self.stride) == slot(&frame, self.stride) && last.activity.phase == frame.activity.phase
        };
        if let Some(last) = self.frames.last_mut().filter(|last| is_beside(last) && !must_stay) {
            if frame.in_use > last.in_use {
                *last = frame;
            }
            return;
        }
        if self.frames.len() >= MOST_MOMENTS {
            while slot(&frame, self.stride) > MOST_MOMENTS as u64 / 2 {
                self.stride *= 2;
            }
            self.frames.dedup_by(|later, earlier| {
                let is_merged = slot(later, self.stride) == slot(earlier, self.stride);
                if is_merged && later.in_use > earlier.in_use {
                    *earlier = *later;
                }
                is_merged
            });
        }
        self.frames.push(frame);
    }
}

/// The first of the frames in which a storage was alive.
pub fn first_frame(frames: &[Frame], stamp: Stamp) -> usize {
    frames.partition_point(|frame| frame.tick <= stamp.tick())
}

impl Journal {
    /// For a storage that is born now.
    pub fn stamp(&self, role: Role) -> Stamp {
        Stamp(self.tick << ROLE_BITS).with_role(role)
    }

    fn track(&mut self, device: Device) -> &mut Track {
        let index = self.tracks.iter().position(|track| track.device == device).unwrap_or_else(|| {
            // Growing within a long step could split a freed tensor's block, and so raise resident memory.
            let frames = Vec::with_capacity(MOST_MOMENTS);
            self.tracks.push(Track { device, frames, stride: 1, beyond_storages: 0, scratch_peak: 0 });
            self.tracks.len() - 1
        });
        &mut self.tracks[index]
    }

    /// Takes in a moment, with the bytes of each device's storages.
    pub fn offer(&mut self, activity: Activity, cue: Cue, devices: impl Iterator<Item = (Device, u64)>) {
        let (tick, operator, first_tick) = (self.tick + 1, self.operators + 1, self.first_tick);
        (self.tick, self.operators) = (tick, self.operators + u64::from(cue != Cue::Part));
        for (device, bytes) in devices {
            let track = self.track(device);
            let in_use = (bytes + track.beyond_storages).max(std::mem::take(&mut track.scratch_peak));
            track.offer(
                Frame { tick, operator, activity, in_use, dead: Roles::default() },
                first_tick,
                cue == Cue::Failure,
            );
        }
    }

    /// Takes in a reading of the allocator: what it has beyond the storages, and its peak if that is new.
    pub fn take_reading(&mut self, device: Device, beyond_storages: u64, new_peak: Option<u64>) {
        let track = self.track(device);
        track.beyond_storages = beyond_storages;
        if let Some(peak) = new_peak.filter(|&peak| track.frames.iter().rev().all(|frame| frame.in_use < peak)) {
            track.scratch_peak = peak;
        }
    }

    pub fn died(&mut self, device: Device, bytes: u64, stamp: Stamp) {
        if self.tick > self.first_tick.max(stamp.tick()) && bytes > 0 {
            let (frames, role) = (&mut self.track(device).frames, stamp.role());
            frames
                .iter_mut()
                .rev()
                .take_while(|frame| frame.tick > stamp.tick())
                .for_each(|frame| frame.dead += (role, bytes));
        }
    }

    /// The step so far. A peak that was noticed only after the last operator is that operator's.
    pub fn frames(&self, device: Device) -> Vec<Frame> {
        let Some(track) = self.tracks.iter().find(|track| track.device == device) else { return Vec::new() };
        let mut frames = track.frames.clone();
        frames.last_mut().into_iter().for_each(|last| last.in_use = last.in_use.max(track.scratch_peak));
        frames
    }

    pub fn begin_step(&mut self) {
        (self.first_tick, self.operators) = (self.tick, 0);
        for track in &mut self.tracks {
            track.frames.clear();
            (track.stride, track.scratch_peak) = (1, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_operators_fit_in_few_frames_that_are_exact_and_keep_the_peak() {
        let (mut journal, mut alive, mut highest) = (Journal::default(), Vec::new(), 0);
        let (mut random, mut in_use) = (1_u64, 0);
        for operator in 0..1_000_000_u64 {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let bytes = 1 + (random >> 50);
            alive.push((bytes, journal.stamp(if bytes % 2 == 0 { Role::Activations } else { Role::Other })));
            in_use += bytes;
            highest = highest.max(in_use);
            let phase = if operator / 7 % 2 == 0 { Phase::Forward } else { Phase::Backward };
            journal.offer(Activity { phase, ..Activity::default() }, Cue::End, [(Device::HOST, in_use)].into_iter());
            if alive.len() > 50 {
                let (bytes, stamp) = alive.swap_remove((random >> 33) as usize % alive.len());
                in_use -= bytes;
                journal.died(Device::HOST, bytes, stamp);
            }
        }
        alive.into_iter().for_each(|(bytes, stamp)| journal.died(Device::HOST, bytes, stamp));
        let frames = journal.frames(Device::HOST);
        assert!((MOST_MOMENTS / 4..=MOST_MOMENTS).contains(&frames.len()), "{}", frames.len());
        assert!(frames.iter().all(|frame| frame.dead.total() == frame.in_use));
        assert_eq!(frames.iter().map(|frame| frame.in_use).max(), Some(highest));
    }

    #[test]
    fn a_stamp_keeps_every_role() {
        assert!(Roles::default().all().iter().all(|&(role, _)| Journal::default().stamp(role).role() == role));
    }
}
