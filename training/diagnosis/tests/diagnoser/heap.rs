//! Growth of the heap is a leak only on evidence.

use leaktop_diagnosis::{Contents, HolderKind, Reach};
use leaktop_protocol::finding::{Diagnosis, Kind, NoteKind, Verdict};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::fake::{Training, Work, verdicts};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// The diagnosis after each step, with a heap that has gained `gain` by then.
fn run(steps: u64, container: Option<(u64, Contents)>, gain: impl Fn(u64) -> u64) -> Vec<Diagnosis> {
    let mut training = Training::new(&[]);
    training.fake.container = container;
    let take = |step: u64| {
        let heap = step.is_multiple_of(4).then(|| 200 * MIB + gain(step));
        training.take(&training.sample(step, Vec::new()), heap)
    };
    (1..=steps).map(take).collect()
}

fn first_alarm(diagnoses: &[Diagnosis]) -> Option<&Diagnosis> {
    diagnoses.iter().find(|diagnosis| diagnosis.verdict == Verdict::Leak)
}

#[test]
fn a_bounded_cache_is_at_most_a_note() {
    let diagnoses = run(3000, None, |step| step.min(2000) * 1600);
    assert_eq!(first_alarm(&diagnoses), None);
    assert_eq!(Vec::from_iter(diagnoses[1500].notes.iter().map(|note| note.kind)), [NoteKind::SlowGrowth]);
    assert_eq!(diagnoses[2999].notes, []);
}

#[test]
fn libraries_are_walked_only_once_the_users_containers_leave_more_than_a_creep() {
    for (container, walks_all) in [(Some((400, Contents::Numbers)), false), (None, true)] {
        let mut training = Training::new(&[]);
        training.fake.container = container;
        (1..=1000).for_each(|step| _ = training.take(&training.sample(step, Vec::new()), Some(200 * MIB + step * 400)));
        let first = training.fake.work.borrow().iter().find(|work| work.1 == Work::Inventory(Reach::Whole)).copied();
        assert_eq!(first.is_some(), walks_all);
        assert!(first.is_none_or(|(step, _)| step * 400 >= 256 * KIB));
    }
}

#[test]
fn a_jump_is_no_rate() {
    for at in [10, 45, 100, 390] {
        let diagnoses = run(500, None, |step| step * KIB + u64::from(step >= at) * 100 * MIB);
        assert_eq!(first_alarm(&diagnoses), None, "a jump at step {at}");
    }
}

#[test]
fn with_no_container_to_show_steady_growth_is_a_leak_once_its_size_matters() {
    let diagnoses = run(400, None, |step| step * 100 * KIB);
    let alarm = first_alarm(&diagnoses).expect("a leak");
    assert_eq!(verdicts(&diagnoses), [Verdict::TooEarly, Verdict::Growing, Verdict::Leak]);
    assert!((160..200).contains(&alarm.step), "16 MiB take 164 steps, not {}", alarm.step);
    assert_eq!((alarm.findings[0].kind, alarm.findings[0].growth_per_step.bytes), (Kind::HostGrowth, 102_400.0));
}

#[test]
fn a_container_that_grows_with_the_heap_is_a_leak_unless_it_is_a_log() {
    let leak = run(100, Some((4 * KIB, Contents::Objects)), |step| step * 4 * KIB);
    assert_eq!(leak[99].findings[0].holder.as_deref(), Some("kept"));
    assert_eq!(first_alarm(&run(1000, Some((400, Contents::Numbers)), |step| step * 400)), None);
}

#[test]
fn a_container_is_withdrawn_only_once_it_is_seen_to_be_level() {
    for (full_at, verdict) in [(Some(200), Verdict::Healthy), (None, Verdict::Leak)] {
        let mut training = Training::new(&[]);
        (training.fake.container, training.fake.full_at) = (Some((4 * KIB, Contents::Objects)), full_at);
        // The collector frees a large heap of something else meanwhile.
        let heap =
            |step: u64| step.min(full_at.unwrap_or(step)) * 4 * KIB + if step < 100 { 200 * MIB } else { 190 * MIB };
        let take = |step: u64| training.take(&training.sample(step, Vec::new()), Some(heap(step)));
        let diagnoses = Vec::from_iter((1..=400).map(take));
        assert!(diagnoses[60..200].iter().all(|diagnosis| diagnosis.verdict == Verdict::Leak));
        assert_eq!(diagnoses[399].verdict, verdict);
    }
}

#[test]
fn growth_is_put_down_to_kernels_only_while_new_shapes_keep_coming() {
    let mut training = Training::new(&[]);
    let take = |step: u64| {
        training.fake.new_shapes = u64::from(step <= 400);
        training.take(&training.sample(step, Vec::new()), Some(200 * MIB + step * 250 * KIB))
    };
    let diagnoses = Vec::from_iter((1..=600).map(take));
    assert!(
        diagnoses[399].verdict == Verdict::Growing && diagnoses[399].suspects[0].explanation.contains("new shapes")
    );
    assert!(first_alarm(&diagnoses).is_some_and(|alarm| alarm.step > 400));
}

#[test]
fn a_heap_that_grows_by_garbage_is_a_leak_only_while_the_collector_is_off() {
    for (kind, is_leak) in [(HolderKind::Uncollected, false), (HolderKind::Garbage, true)] {
        let mut training = Training::new(&[]);
        (training.fake.holder.kind, training.fake.container) = (kind, Some((100 * KIB, Contents::Objects)));
        let take = |step: u64| training.take(&training.sample(step, Vec::new()), Some(200 * MIB + step * 100 * KIB));
        let diagnoses = Vec::from_iter((1..=600).map(take));
        assert_eq!(first_alarm(&diagnoses).is_some(), is_leak);
        assert_eq!(diagnoses[599].notes.iter().any(|note| note.kind == NoteKind::Garbage), !is_leak);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// The readings grow rare as the probe's do. The heap creeps, and now and then the collector gives some of it back.
    #[test]
    fn a_leak_that_begins_late_beside_a_log_is_found_at_its_rate(
        start in 400..600_u64,
        changes in prop::collection::vec(prop_oneof![11 => -1500..4500_i64, 1 => -40_000..0_i64], 100),
    ) {
        let mut training = Training::new(&[]);
        (training.fake.container, training.fake.late_container) = (Some((270, Contents::Numbers)), Some((start, 8000)));
        let (mut changes, mut rest, mut next_reading) = (changes.into_iter(), 200 * MIB, 2);
        let take = |step: u64| {
            let heap = (step == next_reading).then(|| {
                next_reading += (step / 16).max(4);
                rest = rest.saturating_add_signed(changes.next().expect("a change for each reading"));
                rest + 270 * step + 8000 * step.saturating_sub(start)
            });
            training.take(&training.sample(step, Vec::new()), heap)
        };
        let diagnoses = Vec::from_iter((1..=start + 400).map(take));
        prop_assert!(first_alarm(&diagnoses).is_some_and(|alarm| (start..=start + 350).contains(&alarm.step)));
        let rates = Vec::from_iter(diagnoses[diagnoses.len() - 1].findings.iter().map(|it| it.growth_per_step.bytes));
        prop_assert!(matches!(rates[..], [rate] if (7200.0..=8000.0).contains(&rate)), "{rates:?}");
    }
}
