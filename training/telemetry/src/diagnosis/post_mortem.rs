//! Says what filled a device that ran out of memory.

use crate::event::Sample;
use crate::finding::{Diagnosis, Status};
use crate::site::list_places;
use crate::text::bytes;

/// The allocator's state when it gave up.
#[derive(Clone, Debug, Default)]
pub struct Exhaustion {
    /// Such as `cuda:0`.
    pub device: String,
    /// Bytes in use.
    pub allocated: u64,
    /// Bytes that the allocator held. What it could not use even after emptying its cache is fragmented.
    pub reserved: u64,
    /// The place whose operator failed.
    pub at: Option<String>,
}

/// A few sentences that name the cause: a leak, one oversized step, or fragmentation.
pub fn explain(exhaustion: &Exhaustion, last: Option<&Sample>, diagnosis: &Diagnosis) -> String {
    let Exhaustion { device, allocated, reserved, at } = exhaustion;
    let step = last.map_or(0, |sample| sample.step);
    let on_device = last.and_then(|sample| sample.devices.iter().find(|known| known.name == *device));
    let held = on_device.map_or(0, |known| known.allocated.unwrap_or(known.tensor_bytes)).min(*allocated);
    let (own, fragmented) = (allocated - held, reserved.saturating_sub(*allocated));

    let growing = diagnosis.findings.iter().chain(&diagnosis.suspects).filter(|leak| leak.status != Status::Stopped);
    let leaks = growing.map(|leak| (leak, (leak.growth_per_step.bytes * (step + 1 - leak.since_step) as f64) as u64));
    let leak = leaks.max_by_key(|&(_, leaked)| leaked).map(|(leak, leaked)| (leak, leaked.min(held)));
    let cause = match leak {
        Some((leak, leaked)) if leaked * 5 >= *reserved && leaked >= fragmented => {
            format!("a leak: {} at {} had piled up about {}", leak.kind, list_places(&leak.sites), bytes(leaked))
        }
        _ if fragmented * 3 >= *reserved && fragmented > 0 => {
            "fragmentation: the free memory is in pieces too small for the request. \
             Try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
                .to_owned()
        }
        _ => "one oversized step, which needed more than was left. Try a smaller batch".to_owned(),
    };
    format!(
        "{device} ran out of memory in step {}{}. The cause is {cause}. {} was held from earlier steps, this step had \
         added {}, and {} was reserved but unusable.",
        step + 1,
        at.as_ref().map_or(String::new(), |at| format!(", at {at}")),
        bytes(held),
        bytes(own),
        bytes(fragmented),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::DeviceSample;
    use crate::finding::{Finding, Growth};

    fn cause(held: u64, allocated: u64, reserved: u64, leak_per_step: f64) -> String {
        let device = DeviceSample { name: "cuda:0".into(), allocated: Some(held), ..DeviceSample::default() };
        let last = Sample { step: 100, devices: vec![device], ..Sample::default() };
        let growth_per_step = Growth { bytes: leak_per_step, ..Growth::default() };
        let findings = vec![Finding { status: Status::Growing, since_step: 1, growth_per_step, ..Finding::default() }];
        let exhaustion = Exhaustion { device: "cuda:0".into(), allocated, reserved, at: None };
        explain(&exhaustion, Some(&last), &Diagnosis { findings, ..Diagnosis::default() })
    }

    #[test]
    fn the_cause_is_what_took_the_memory() {
        assert!(cause(900, 950, 1000, 8.0).contains("cause is a leak"));
        assert!(cause(100, 950, 1000, 0.1).contains("cause is one oversized step"));
        assert!(cause(300, 400, 1000, 0.1).contains("cause is fragmentation"));
    }
}
