//! Which fixes are applied, on what proof.

use leaktop_diagnosis::{Leaf, Optimizers};
use leaktop_protocol::command::FixKind::Detach;
use leaktop_protocol::event::SiteCounts;
use leaktop_protocol::finding::{Outcome, Status};
use leaktop_protocol::site::Place;

use crate::fake::{Fake, Training, graphs};

/// A parameter that kept graphs have led to from the first step to the fiftieth.
const PARAMETER: Leaf =
    Leaf { address: 1, born: 1, first_graph: 1, last_use: 50, last_gradient: None, last_trained: None };
const TRAINED: Leaf = Leaf { address: 2, last_gradient: Some(40), last_trained: Some(40), ..PARAMETER };

fn leak(step: u64, fake: &mut Fake) -> Vec<SiteCounts> {
    vec![graphs(1, if fake.in_force.is_empty() { step } else { 0 })]
}

/// One optimizer, which has `parameters`.
fn optimizer(last_step: Option<u64>, parameters: &[Leaf], may_train_by_hand: bool) -> Option<Optimizers> {
    let parameters = parameters.iter().map(|leaf| (leaf.address, last_step)).collect();
    Some(Optimizers { last_steps: vec![last_step], parameters, may_train_by_hand })
}

fn auto_acts(leaves: &[Leaf], optimizers: Option<Optimizers>) -> bool {
    let mut training = Training::new(&["auto"]);
    (training.fake.leaves, training.fake.optimizers) = (leaves.to_vec(), optimizers);
    let diagnosis = training.until(300, leak);
    assert_eq!(diagnosis.findings[0].fixes.is_empty(), diagnosis.fixes.is_empty());
    !training.fake.in_force.is_empty()
}

#[test]
fn auto_acts_once_every_parameter_has_been_trained_without_the_graphs() {
    let with_gradient = Leaf { last_gradient: Some(40), ..PARAMETER };
    let spent_input = Leaf { last_use: 1, last_gradient: Some(1), ..PARAMETER };
    assert!(auto_acts(&[TRAINED], None));
    assert!(auto_acts(&[spent_input], None));
    assert!(auto_acts(&[with_gradient], optimizer(Some(40), &[PARAMETER], true)), "a kernel that moves no version");
    assert!(auto_acts(&[TRAINED, with_gradient], None), "a teacher that is not detached");
    assert!(auto_acts(&[PARAMETER], optimizer(Some(40), &[], false)), "a teacher that nothing can train");
}

#[test]
fn a_fix_has_stopped_a_leak_only_if_its_memory_has_stopped() {
    for (bytes_left, outcome) in [(4, Outcome::Stopped), (90_000, Outcome::Reduced)] {
        let mut training = Training::new(&["auto"]);
        training.fake.leaves = vec![TRAINED];
        let diagnosis = training.until(80, |step, fake| match fake.in_force.is_empty() {
            true => vec![SiteCounts { bytes: 100_000 * step, ..graphs(1, step) }],
            false => vec![SiteCounts { site: 1, tensors: step, bytes: bytes_left * step, nodes: 0 }],
        });
        assert_eq!(Vec::from_iter(diagnosis.fixes.iter().map(|trial| trial.outcome)), [outcome]);
    }
}

#[test]
fn a_fix_is_charged_with_heap_that_goes_on_growing_but_not_with_its_creep() {
    for (heap_per_step, charged, outcome) in [(400, 0.0, Outcome::Stopped), (1_900, 1_900.0, Outcome::Reduced)] {
        let mut training = Training::new(&["auto"]);
        training.fake.leaves = vec![TRAINED];
        let (mut heap, mut trials) = (50 << 20, Vec::new());
        for step in 1..=100 {
            let is_fixed = !training.fake.in_force.is_empty();
            heap += if is_fixed { heap_per_step } else { 2_000 };
            let sites = vec![SiteCounts { bytes: 0, ..graphs(1, if is_fixed { 0 } else { step }) }];
            trials = training.take(&training.sample(step, sites), (step % 4 == 2).then_some(heap)).fixes;
        }
        assert_eq!((trials[0].growth_after.map(|after| after.bytes), trials[0].outcome), (Some(charged), outcome));
    }
}

#[test]
fn auto_waits_while_a_backward_may_yet_come() {
    let trained_before = Leaf { first_graph: 41, ..TRAINED };
    let trained_in_the_same_step = Leaf { first_graph: 40, ..TRAINED };
    let accumulating = Leaf { last_gradient: Some(40), ..PARAMETER };
    assert!(!auto_acts(&[PARAMETER], None), "a first episode");
    assert!(!auto_acts(&[trained_before], None) && !auto_acts(&[trained_in_the_same_step], None), "a later one");
    assert!(!auto_acts(&[accumulating], None));
    assert!(!auto_acts(&[TRAINED, PARAMETER], optimizer(Some(40), &[TRAINED, PARAMETER], false)), "a shared trunk");
    assert!(!auto_acts(&[PARAMETER], optimizer(Some(40), &[], true)), "an actor that is updated by hand");
    assert!(!auto_acts(&[PARAMETER], optimizer(None, &[], false)), "master weights");
}

#[test]
fn a_key_needs_proof_or_insistence_and_auto_still_acts_when_the_proof_comes() {
    let mut training = Training::new(&["auto"]);
    training.fake.leaves = vec![PARAMETER];
    let finding = training.until(60, leak).findings.remove(0);
    assert!(finding.explanation.contains("not yet proven"), "{}", finding.explanation);
    training.diagnoser.switch_on(Detach, &finding.sites, false, &mut training.fake);
    let refused = training.until(61, leak).fixes.remove(0);
    assert!(refused.outcome == Outcome::Refused && refused.reason.unwrap().contains("not yet proven"));

    training.fake.leaves = vec![TRAINED];
    let diagnosis = training.until(100, leak);
    assert_eq!((diagnosis.fixes[1].outcome, diagnosis.findings[0].status), (Outcome::Stopped, Status::Stopped));

    let mut training = Training::new(&[]);
    training.fake.leaves = vec![PARAMETER];
    training.until(10, leak);
    training.diagnoser.switch_on(Detach, &[Place::parse("train.py:1")], true, &mut training.fake);
    assert_eq!(training.fake.in_force.len(), 1);
}

#[test]
fn a_plan_that_names_its_site_needs_no_proof_but_is_refused_if_backward_needs_the_site() {
    for (backward_lag, is_on) in [(None, true), (Some(20), false)] {
        let mut training = Training::new(&["detach:train.py:1@10"]);
        (training.fake.leaves, training.fake.backward_lag) = (vec![PARAMETER], backward_lag);
        assert_eq!(training.until(10, leak).fixes[0].is_on(), is_on);
    }
}

#[test]
fn auto_acts_without_proof_when_memory_is_about_to_run_out_and_says_so() {
    let mut training = Training::new(&["auto"]);
    (training.fake.leaves, training.host_free) = (vec![PARAMETER], Some(100_000));
    assert_eq!(training.until(60, leak).fixes, []);
    training.host_free = Some(5_000);
    assert!(training.until(64, leak).fixes[0].is_on());
    let warnings = training.diagnoser.take_warnings();
    assert!(warnings[0].contains("without proof") && warnings[0].contains("5 steps"), "{warnings:?}");
}

#[test]
fn a_fix_that_does_harm_is_announced_even_after_it_was_switched_off() {
    for is_switched_off in [false, true] {
        let mut training = Training::new(&["detach:train.py:1@10"]);
        training.until(20, leak);
        let order = training.fake.in_force[0].clone();
        if is_switched_off {
            training.diagnoser.switch_off(Detach, &order.places, &mut training.fake);
        }
        training.diagnoser.fix_harmed(order.id, &mut training.fake);
        assert_eq!(training.fake.in_force, []);
        assert!(training.diagnoser.take_warnings()[0].starts_with("TRAINING HAS CHANGED: backward in step 21"));
        assert_eq!(training.until(60, leak).fixes[0].outcome, Outcome::ChangedTraining);
    }
}
