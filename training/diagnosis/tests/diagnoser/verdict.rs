//! Only a measurement says `healthy`. A sign makes a leak `growing`, and no more.

use leaktop_diagnosis::{Holder, HolderKind, Leaf, Limit, LimitBasis, Upkeep};
use leaktop_protocol::event::SiteCounts;
use leaktop_protocol::finding::Verdict::{self, Growing, Healthy, Leak, TooEarly};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::fake::{Fake, Training, graphs, tensors, verdicts};

const UPKEEPS: [Upkeep; 5] = [Upkeep::Trimmed, Upkeep::Counted, Upkeep::Emptied, Upkeep::LookedUp, Upkeep::LibraryCall];
/// A parameter that has been trained without the graphs that lead to it.
const TRAINED: Leaf =
    Leaf { address: 1, born: 1, first_graph: 1, last_use: 9, last_gradient: Some(9), last_trained: Some(9) };

fn held_by(holder: Holder) -> Training {
    let mut training = Training::new(&[]);
    (training.fake.holder, training.host_free) = (holder, Some(1 << 30));
    training
}

/// The verdicts on a container with this limit, which gains an entry a step up to `most`.
fn with_limit(basis: LimitBasis, entries: u64, most: u64) -> Vec<Verdict> {
    verdicts(&held_by(Holder::default()).each(400, |step, fake| {
        let used = step.min(most);
        fake.holder.limit = Some(Limit { entries, used, basis });
        fake.holder.length = Some(if basis == LimitBasis::Slots { entries } else { used });
        vec![tensors(1, used)]
    }))
}

#[test]
fn a_limit_of_the_live_object_is_proof_if_it_fits() {
    assert_eq!(with_limit(LimitBasis::Object, 500_000, 400), [TooEarly, Healthy]);
    assert_eq!(with_limit(LimitBasis::Slots, 1000, 400), [TooEarly, Healthy]);
    assert_eq!(with_limit(LimitBasis::Object, 5_000_000, 400), [TooEarly, Leak]);
}

#[test]
fn a_buffer_that_is_searched_just_as_it_becomes_full_is_no_leak() {
    for size in 80..100 {
        assert_eq!(with_limit(LimitBasis::Object, size, size), [TooEarly, Healthy], "{size}");
    }
}

#[test]
fn a_limit_in_the_source_is_a_sign_until_it_is_reached_or_passed() {
    assert_eq!(with_limit(LimitBasis::Test, 1000, 400), [TooEarly, Growing]);
    assert_eq!(with_limit(LimitBasis::Test, 200, 200), [TooEarly, Growing, Healthy]);
    assert_eq!(with_limit(LimitBasis::Test, 100, 400), [TooEarly, Growing, Leak]);
}

#[test]
fn unproven_growth_has_its_line_its_holder_a_forecast_and_what_would_settle_it() {
    let limit = Some(Limit { entries: 1000, used: 44, basis: LimitBasis::Test });
    let diagnosis = held_by(Holder { limit, ..Holder::default() }).until(60, |step, _| vec![tensors(1, step)]);
    let suspect = &diagnosis.suspects[0];
    assert_eq!((suspect.places(), suspect.holder.as_deref()), ("train.py:1".to_owned(), Some("kept")));
    assert!(suspect.explanation.contains("full at 1,000 entries, in about 900 steps"), "{}", suspect.explanation);
    assert!(diagnosis.headline().starts_with("GROWING +1000 B/step, host full in"), "{}", diagnosis.headline());
}

#[test]
fn empty_slots_are_no_limit_if_the_list_gets_longer() {
    let diagnoses = held_by(Holder::default()).each(200, |step, fake| {
        fake.holder.limit = Some(Limit { entries: 2 * step, used: step, basis: LimitBasis::Slots });
        fake.holder.length = Some(2 * step);
        vec![tensors(1, step)]
    });
    assert_eq!(verdicts(&diagnoses), [TooEarly, Growing, Leak]);
}

#[test]
fn a_leak_outlasts_the_loop_that_fed_it() {
    for (is_evaluating, running_loop, is_freed) in [(true, 0, false), (false, 1, false), (true, 1, true)] {
        let diagnoses = held_by(Holder::default()).each(600, |step, fake| {
            if step > 200 {
                (fake.is_evaluating, fake.running_loop) = (is_evaluating, running_loop);
            }
            vec![tensors(1, if is_freed && step > 200 { 0 } else { step.min(200) })]
        });
        assert_eq!(verdicts(&diagnoses), [TooEarly, Leak]);
        assert_eq!(diagnoses[599].headline(), "LEAK +1000 B/step until step 200");
    }
}

#[test]
fn growth_that_its_loop_cuts_short_is_not_healthy() {
    let diagnoses = held_by(Holder::default()).each(300, |step, fake| {
        fake.is_evaluating = step > 30;
        vec![tensors(1, step.min(30))]
    });
    assert_eq!(verdicts(&diagnoses), [TooEarly, Growing]);
}

#[test]
fn a_short_first_loop_that_keeps_its_results_is_outlasted_by_the_training_that_follows() {
    let diagnoses = held_by(Holder::default()).each(400, |step, fake| {
        fake.running_loop = u64::from(step > 30);
        vec![tensors(1, step.min(30))]
    });
    assert_eq!(verdicts(&diagnoses), [TooEarly, Growing, Healthy]);
}

#[test]
fn waste_is_a_leak_whatever_holds_it() {
    let limit = Some(Limit { entries: 100, used: 44, basis: LimitBasis::Object });
    let mut ring = held_by(Holder { limit, upkeep: Some(Upkeep::Trimmed), ..Holder::default() });
    ring.fake.leaves = vec![TRAINED];
    assert_eq!(verdicts(&ring.each(400, |step, _| vec![graphs(1, step.min(100))])), [TooEarly, Leak]);
    let mut hooks = held_by(Holder { kind: HolderKind::Hooks, upkeep: Some(Upkeep::Emptied), ..Holder::default() });
    assert_eq!(hooks.until(60, |step, _| vec![tensors(1, step)]).verdict, Leak);
}

#[test]
fn what_was_given_back_once_is_quiet_in_the_next_epochs() {
    let mut training = held_by(Holder { upkeep: Some(Upkeep::Emptied), ..Holder::default() });
    let diagnoses = training.each(1000, |step, _| vec![tensors(1, step % 150)]);
    assert_eq!(verdicts(&diagnoses), [TooEarly, Growing, Healthy]);
}

#[test]
fn one_evaluations_results_are_healthy_and_those_that_rise_from_one_to_the_next_are_not() {
    for (evaluations, verdict) in [(1, Healthy), (4, Leak)] {
        let counts = |step: u64, fake: &mut Fake| {
            fake.is_evaluating = step % 200 >= 100;
            vec![tensors(1, step / 200 * 100 + (step % 200).saturating_sub(100))]
        };
        let mut training = held_by(Holder { is_read: true, ..Holder::default() });
        assert_eq!(training.until(200 * evaluations - 1, counts).verdict, verdict);
    }
}

#[test]
fn a_few_bytes_a_step_are_healthy_and_a_scalar_tensor_a_step_is_not() {
    let row = |step: u64, _: &mut _| vec![SiteCounts { site: 1, tensors: 1, bytes: 32 * (step / 10), nodes: 0 }];
    assert_eq!(verdicts(&held_by(Holder::default()).each(400, row)), [TooEarly, Healthy]);
    let scalars = |step: u64, _: &mut _| vec![SiteCounts { site: 1, tensors: step, bytes: 4 * step, nodes: 0 }];
    assert_eq!(held_by(Holder::default()).until(60, scalars).verdict, Leak);
}

#[test]
fn a_buffer_that_doubles_is_not_healthy_between_two_doublings() {
    let counts = |step: u64, _: &mut _| {
        vec![SiteCounts { site: 1, tensors: 1, bytes: 1000 * step.next_power_of_two(), nodes: 0 }]
    };
    assert_eq!(verdicts(&held_by(Holder::default()).each(2000, counts)), [TooEarly, Growing]);
}

#[test]
fn growth_once_an_epoch_is_given_for_each_epoch() {
    let counts = |step: u64, _: &mut _| vec![SiteCounts { bytes: step / 25 * 1_000_000, ..tensors(1, step / 25) }];
    let diagnosis = Training::new(&[]).until(200, counts);
    assert_eq!(diagnosis.headline(), "LEAK +976.6 KiB every 25 steps");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(20), ..ProptestConfig::default() })]

    /// Whatever the source seems to say, memory that keeps rising in a training loop is at no step healthy.
    #[test]
    fn nothing_in_the_source_acquits_growth(
        upkeep in proptest::option::of(proptest::sample::select(&UPKEEPS[..])),
        limit in proptest::option::of((2..5000_u64, proptest::sample::select(&[LimitBasis::Test, LimitBasis::Trim][..]))),
        is_read: bool,
        period in 1..4_u64,
    ) {
        let diagnoses = held_by(Holder { upkeep, is_read, ..Holder::default() }).each(300, |step, fake| {
            fake.holder.limit = limit.map(|(entries, basis)| Limit { entries, used: step / period, basis });
            vec![tensors(1, step / period)]
        });
        prop_assert!(diagnoses[47..].iter().all(|diagnosis| [Leak, Growing].contains(&diagnosis.verdict)));
    }
}
