//! Device memory that no tensor has.

use leaktop_protocol::event::{DeviceSample, Sample};
use leaktop_protocol::finding::{Diagnosis, Kind, NoteKind, Verdict};

use crate::fake::Training;

const MIB: u64 = 1 << 20;

fn run(steps: u64, devices: impl Fn(u64) -> Vec<DeviceSample>) -> Diagnosis {
    let mut training = Training::new(&[]);
    let take = |step| training.take(&Sample { devices: devices(step), ..training.sample(step, Vec::new()) }, None);
    (1..=steps).map(take).last().expect("a step")
}

/// The driver is asked every tenth step. `figures` gives what this process, and what others, have outside the allocator.
fn after_400_steps(figures: impl Fn(u64) -> (Option<u64>, u64)) -> Diagnosis {
    run(400, |step| {
        let ((own, others), reserved) = (figures(step / 10 * 10), (100 + step % 7) * MIB);
        let (used, process) = (Some(reserved + own.unwrap_or(0) + others), own.map(|own| own + reserved));
        let (name, room) = ("cuda:0".to_owned(), Some(1000 * MIB));
        vec![DeviceSample { name, room, reserved: Some(reserved), used, process, ..DeviceSample::default() }]
    })
}

#[test]
fn only_this_processs_own_steady_growth_is_a_finding() {
    let own = after_400_steps(|step| (Some(step * MIB), 0));
    assert_eq!((own.findings[0].kind, own.findings[0].growth_per_step.bytes), (Kind::DeviceGrowth, MIB as f64));
    assert_eq!(own.full_in.map(|forecast| forecast.memory).as_deref(), Some("cuda:0"));
    assert_eq!(after_400_steps(|step| (Some(MIB), step * MIB)).verdict, Verdict::Healthy, "another process");
    assert_eq!(after_400_steps(|step| (Some(step.min(30) * 10 * MIB), 0)).verdict, Verdict::Healthy, "warm-up");
    assert_eq!(after_400_steps(|step| (Some(step * MIB / 8), 0)).verdict, Verdict::Growing, "as large as kernels");
    let unknown = after_400_steps(|step| (None, step * MIB));
    assert_eq!((unknown.findings.len(), unknown.notes[0].kind), (0, NoteKind::NotSeen));
}

#[test]
fn a_device_keeps_its_history_when_an_earlier_one_comes_into_use() {
    let device = |name: &str, own| DeviceSample {
        name: name.to_owned(),
        reserved: Some(0),
        process: Some(own),
        ..DeviceSample::default()
    };
    let Diagnosis { findings, withdrawn, .. } = run(212, |step| {
        let late = (step > 200).then(|| device("cuda:0", MIB));
        late.into_iter().chain([device("cuda:1", step * MIB)]).collect()
    });
    assert_eq!((findings.len(), withdrawn.len()), (1, 0));
    assert_eq!(findings[0].evidence, ["212 MiB on cuda:1 belongs to no tensor"]);
}
