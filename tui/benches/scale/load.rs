//! Generated training, in which no figure stays the same for long, since history keeps only changes.

use leaktop_protocol::event::{DeviceSample, Event, Sample, SiteCounts};
use leaktop_protocol::finding::{Diagnosis, Finding, Status, Verdict};
use leaktop_protocol::site::{Line, Site};

/// The one step at which memory spikes, and how high.
pub const SPIKE: (u64, u64) = (31_337, 1 << 36);
const SITES_CHANGED_PER_STEP: u64 = 10;

/// Defines sites on as many different lines, and a finding that keeps a tenth of them alive.
pub fn definitions(sites: u32) -> impl Iterator<Item = Event> {
    let site = |id| {
        let stack = vec![Line { file: format!("src/layer_{}.py", id / 100), line: id % 100 + 1 }];
        Site { id, op: "aten::linear".into(), stack, ..Site::default() }
    };
    let (places, members) = (vec![site(1).place()], (1..=sites / 10).collect());
    let findings = vec![Finding { status: Status::Growing, sites: places, members, ..Finding::default() }];
    let feeds_loss = (sites / 2..=sites).collect();
    let diagnosis = Diagnosis { verdict: Verdict::Leak, findings, feeds_loss, ..Diagnosis::default() };
    (1..=sites).map(site).map(Event::Site).chain([Event::Diagnosis(Box::new(diagnosis))])
}

pub fn sample(step: u64, sites: u32) -> Event {
    let noise = |salt: u64| (step ^ salt).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48;
    let bytes = if step == SPIKE.0 { SPIKE.1 } else { (1 << 30) + noise(1) };
    let site = |index| SiteCounts {
        site: ((step * SITES_CHANGED_PER_STEP + index) % u64::from(sites)) as u32 + 1,
        tensors: noise(index),
        bytes: noise(index) << 8,
        nodes: noise(index + 1),
    };
    let (reserved, used) = (Some(bytes + noise(2)), Some(2 * bytes));
    Event::Sample(Sample {
        step,
        ms: noise(3) as f64 / 1e3,
        tensors: noise(4),
        bytes,
        nodes: noise(5),
        backward_nodes: noise(6),
        rss: Some(noise(7)),
        heap: Some(noise(8)),
        scalars: [("loss".to_owned(), Some(noise(9) as f64))].into(),
        devices: vec![DeviceSample {
            name: "cuda:0".into(),
            tensor_bytes: bytes,
            reserved,
            used,
            ..Default::default()
        }],
        sites: (0..SITES_CHANGED_PER_STEP).map(site).collect(),
        ..Sample::default()
    })
}
