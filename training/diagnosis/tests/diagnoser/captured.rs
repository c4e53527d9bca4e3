//! Samples of real runs: the scripts of the same names in `tests/python/cases`, as `--record` wrote them, cut down to
//! the keys that matter here.

use leaktop_diagnosis::Contents;
use leaktop_protocol::event::Sample;
use leaktop_protocol::finding::{Diagnosis, Kind, Verdict};

use crate::fake::Training;

/// What that script adds to its list in each step.
const LOGITS_BYTES: u64 = 25_000;

const CAPTURES: [&str; 5] = [
    "growing-cat-buffer",
    "healthy-dataloader-workers",
    "healthy-float-history",
    "healthy-validation-sawtooth",
    "python-lists-of-logits",
];

fn replay(name: &str) -> Vec<Diagnosis> {
    replay_slowed(name, 1.0)
}

/// The diagnosis after each step, on a machine that takes `factor` times as long for everything.
fn replay_slowed(name: &str, factor: f64) -> Vec<Diagnosis> {
    let path = format!("{}/tests/captured/{name}.jsonl", env!("CARGO_MANIFEST_DIR"));
    let (mut training, mut heap) = (Training::new(&[]), None);
    training.fake.container = (name == "python-lists-of-logits").then_some((LOGITS_BYTES, Contents::Numbers));
    let take = |line| {
        let sample: Sample = serde_json::from_str(line).expect("a sample");
        let sample = Sample { ms: sample.ms * factor, time: sample.time * factor, ..sample };
        // A sample repeats the latest reading.
        let is_fresh = std::mem::replace(&mut heap, sample.heap) != sample.heap;
        training.take(&sample, heap.filter(|_| is_fresh))
    };
    std::fs::read_to_string(path).expect("a capture").lines().map(take).collect()
}

#[test]
fn healthy_runs_are_at_no_step_a_leak() {
    for name in ["healthy-validation-sawtooth", "healthy-float-history", "healthy-dataloader-workers"] {
        let diagnoses = replay(name);
        assert!(diagnoses.iter().all(|diagnosis| diagnosis.verdict != Verdict::Leak), "{name}");
        assert_eq!(diagnoses[diagnoses.len() - 1].verdict, Verdict::Healthy, "{name}");
    }
}

#[test]
fn the_same_samples_give_the_same_answer_under_a_fast_and_a_slow_clock() {
    for name in CAPTURES {
        let without_forecast = |diagnosis| Diagnosis { full_in: None, ..diagnosis };
        let [fast, slow] =
            [0.001, 1000.0].map(|factor| Vec::from_iter(replay_slowed(name, factor).into_iter().map(without_forecast)));
        assert_eq!(fast, slow, "{name}");
    }
}

#[test]
fn growth_is_called_in_time_and_stays_called() {
    for (name, verdict, kind) in [
        ("growing-cat-buffer", Verdict::Growing, Kind::TensorRetained),
        ("python-lists-of-logits", Verdict::Leak, Kind::HostGrowth),
    ] {
        for diagnosis in &replay(name)[60..] {
            let kinds: Vec<_> =
                diagnosis.findings.iter().chain(&diagnosis.suspects).map(|finding| finding.kind).collect();
            assert_eq!((diagnosis.verdict, kinds), (verdict, vec![kind]), "{name} at step {}", diagnosis.step);
        }
    }
}

#[test]
fn a_leak_of_the_heap_gets_its_line_from_a_search_over_several_steps() {
    let diagnoses = replay("python-lists-of-logits");
    let lines = diagnoses
        .iter()
        .filter_map(|diagnosis| Some(diagnosis.findings.first()?.sites.first().and_then(|place| place.line)));
    let lines: Vec<_> = lines.collect();
    assert_eq!((lines[0], lines[lines.len() - 1]), (None, Some(99)));
}
