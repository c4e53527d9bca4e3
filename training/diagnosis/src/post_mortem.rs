//! Says what filled a device that ran out of memory.

use leaktop_protocol::event::Sample;
use leaktop_protocol::finding::{Diagnosis, Status};
use leaktop_protocol::site::list_places;
use leaktop_protocol::text::bytes;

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
    /// What the program's error said, which may give the size of the failed request.
    pub message: Option<String>,
}

/// The size in libtorch's "Tried to allocate 4.00 GiB".
fn request_in(message: &str) -> Option<u64> {
    let mut words = message.split_once("Tried to allocate ")?.1.split(' ');
    let (number, unit): (f64, _) = (words.next()?.parse().ok()?, words.next()?);
    let power = ["bytes", "KiB", "MiB", "GiB"].iter().position(|known| unit.starts_with(known))?;
    Some((number * 1024_f64.powi(power as i32)) as u64)
}

/// A few sentences that name the cause: a leak, one oversized step, fragmentation, or other processes.
pub fn explain(exhaustion: &Exhaustion, last: Option<&Sample>, diagnosis: &Diagnosis) -> String {
    let Exhaustion { device, allocated, reserved, at, message } = exhaustion;
    let step = last.map_or(0, |sample| sample.step);
    let on_device = last.and_then(|sample| sample.devices.iter().find(|known| known.name == *device));
    let held = on_device.map_or(0, |known| known.allocated.unwrap_or(known.tensor_bytes)).min(*allocated);
    let (own, fragmented) = (allocated - held, reserved.saturating_sub(*allocated));
    let total = on_device.and_then(|known| known.total);
    let others = on_device.and_then(|known| Some(known.used?.saturating_sub(known.reserved?))).unwrap_or_default();
    // The request was larger than what was free, so with no size given, the program wanted at least all that it could get.
    let request = message.as_deref().and_then(request_in);
    let room = total.map_or(0, |total| total.saturating_sub(others));
    let wanted = request.map_or(room.max(*reserved), |request| reserved.saturating_add(request));

    let growing = diagnosis.findings.iter().chain(&diagnosis.suspects).filter(|leak| leak.status != Status::Stopped);
    let leaks = growing.map(|leak| (leak, (leak.growth_per_step.bytes * (step + 1 - leak.since_step) as f64) as u64));
    let leak = leaks.max_by_key(|&(_, leaked)| leaked).map(|(leak, leaked)| (leak, leaked.min(held)));
    let cause = match leak {
        Some((leak, leaked)) if leaked >= wanted / 5 && leaked >= fragmented => {
            format!("a leak: {} at {} had piled up about {}", leak.kind, list_places(&leak.sites), bytes(leaked))
        }
        _ if total.is_some_and(|total| others > total / 2 && wanted < total) => {
            format!("memory outside this program's allocator: other processes and CUDA itself had {}", bytes(others))
        }
        _ if fragmented > wanted / 4 && request.is_none_or(|request| request <= fragmented) => {
            "fragmentation: the free memory is in pieces too small for the request. \
             Try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
                .to_owned()
        }
        _ => "one oversized step, which needed more than was left. Try a smaller batch".to_owned(),
    };
    format!(
        "{device} ran out of memory in step {}{}. The cause is {cause}. {} was held from earlier steps, this step had \
         added {}{}, and {} was reserved but unusable.",
        step + 1,
        at.as_ref().map_or(String::new(), |at| format!(", at {at}")),
        bytes(held),
        bytes(own),
        request.map_or(String::new(), |request| format!(" and asked for {} more", bytes(request))),
        bytes(fragmented),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use leaktop_protocol::event::DeviceSample;
    use leaktop_protocol::finding::{Finding, Growth};

    /// On a device of 1000 bytes, of which `others` are not the allocator's.
    fn cause([held, allocated, reserved, others]: [u64; 4], leak_per_step: f64, request: Option<&str>) -> String {
        let device = DeviceSample {
            name: "cuda:0".into(),
            allocated: Some(held),
            reserved: Some(reserved),
            used: Some(reserved + others),
            total: Some(1000),
            ..DeviceSample::default()
        };
        let last = Sample { step: 100, devices: vec![device], ..Sample::default() };
        let growth_per_step = Growth { bytes: leak_per_step, ..Growth::default() };
        let findings = vec![Finding { status: Status::Growing, since_step: 1, growth_per_step, ..Finding::default() }];
        let message = request.map(|size| format!("CUDA out of memory. Tried to allocate {size}. GPU 0 has"));
        let exhaustion = Exhaustion { device: "cuda:0".into(), allocated, reserved, at: None, message };
        explain(&exhaustion, Some(&last), &Diagnosis { findings, ..Diagnosis::default() })
    }

    #[test]
    fn the_cause_is_what_took_the_memory() {
        for request in [None, Some("100 bytes")] {
            assert!(cause([900, 950, 1000, 0], 8.0, request).contains("cause is a leak"));
            assert!(cause([100, 950, 1000, 0], 0.1, request).contains("cause is one oversized step"));
            assert!(cause([300, 400, 1000, 0], 0.1, request).contains("cause is fragmentation"));
            assert!(cause([50, 90, 100, 900], 0.1, request).contains("other processes"));
        }
    }

    #[test]
    fn one_huge_request_is_not_blamed_on_the_little_that_was_there() {
        for request in [None, Some("4.00 GiB")] {
            assert!(cause([1, 1, 20, 0], 0.0, request).contains("cause is one oversized step"));
            assert!(cause([20, 20, 20, 0], 0.2, request).contains("cause is one oversized step"));
        }
    }
}
