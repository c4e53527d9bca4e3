//! Loops with no scopes, of shapes that no scenario has.

use std::collections::{HashMap, VecDeque};

use leaktop_protocol::finding::{Diagnosis, Kind, NoteKind, Outcome, Status, Verdict};
use tch::{Kind as Dtype, Tensor};

use crate::rig::{FLOATS, Rig, alone, blamed, parameter};

/// One step of training on `weight`. Gives the activations.
fn learn(weight: &Tensor) -> Tensor {
    let activations = (weight * Tensor::randn([64], FLOATS)).tanh();
    activations.square().mean(Dtype::Float).backward();
    tch::no_grad(|| _ = weight.shallow_clone().g_sub_(&(weight.grad() * 0.1)));
    weight.shallow_clone().zero_grad();
    activations
}

fn diagnose(steps: u64, mut body: impl FnMut(&Tensor, u64)) -> Diagnosis {
    let _alone = alone();
    let weight = parameter(64);
    let mut rig = Rig::start();
    rig.train(steps, |_, step| body(&learn(&weight), step));
    rig.finish().diagnosis
}

fn assert_leak(diagnosis: &Diagnosis, kind: Kind, line: &str) {
    let [finding] = &diagnosis.findings[..] else { panic!("{diagnosis:#?}") };
    assert_eq!(finding.kind, kind);
    assert!(blamed(finding).contains(line), "{finding:#?}");
}

#[test]
fn a_moving_average_is_found_on_its_line_and_fixed_live() {
    let _alone = alone();
    let final_weight = |fixes| {
        tch::manual_seed(0);
        let (weight, mut average) = (parameter(64), Tensor::zeros([64], FLOATS));
        let mut rig = Rig::with_fixes(fixes);
        rig.train(100, |_, _| {
            let activations = learn(&weight);
            average = &average * 0.9 + activations * 0.1;
        });
        let diagnosis = rig.finish().diagnosis;
        assert_leak(&diagnosis, Kind::GraphChain, "average = &average * 0.9");
        (diagnosis.fixes.first().map(|trial| trial.outcome), weight)
    };
    let ((untried, plain), (outcome, fixed)) = (final_weight(&[]), final_weight(&["auto"]));
    assert_eq!((untried, outcome), (None, Some(Outcome::Stopped)));
    assert!(plain.equal(&fixed));
}

#[test]
fn independent_leaks_are_separate_findings_with_the_larger_first() {
    let (mut total, mut snapshots) = (None::<Tensor>, HashMap::new());
    let diagnosis = diagnose(80, |activations, step| {
        total = Some(activations.sum(Dtype::Float) + total.take().unwrap_or_else(|| Tensor::zeros([], FLOATS)));
        snapshots.insert(step, Tensor::zeros([100, 100], FLOATS));
    });
    let kinds: Vec<_> = diagnosis.findings.iter().map(|finding| finding.kind).collect();
    assert_eq!(kinds, [Kind::TensorRetained, Kind::GraphChain]);
    assert!(blamed(&diagnosis.findings[0]).contains("snapshots.insert"));
    assert_eq!(diagnosis.findings[0].growth_per_step.bytes, 40_000.0);
    assert!(diagnosis.findings[0].evidence[0].contains("float32[100, 100] on cpu"));
}

#[test]
fn one_tensor_that_gets_larger_is_growing() {
    let mut seen = None::<Tensor>;
    let diagnosis = diagnose(80, |activations, _| {
        let old = seen.take().unwrap_or_else(|| activations.detach());
        seen = Some(Tensor::cat(&[old, activations.detach()], 0));
    });
    let [suspect] = &diagnosis.suspects[..] else { panic!("{diagnosis:#?}") };
    assert_eq!((diagnosis.verdict, suspect.kind), (Verdict::Growing, Kind::TensorRetained));
    assert!(blamed(suspect).contains("Tensor::cat"), "{suspect:#?}");
}

#[test]
fn small_views_of_large_storages_get_a_note() {
    let mut firsts = VecDeque::new();
    let diagnosis = diagnose(100, |_, _| {
        firsts.push_front(Tensor::zeros([100, 1000], FLOATS).get(0));
        firsts.truncate(5);
    });
    assert_eq!(diagnosis.verdict, Verdict::Healthy);
    assert!(diagnosis.notes.iter().any(|note| note.kind == NoteKind::PinnedStorage), "{:?}", diagnosis.notes);
}

#[test]
fn a_heap_that_grows_is_a_leak_but_a_log_of_numbers_is_not() {
    let mut cache = Vec::new();
    let diagnosis = diagnose(200, |_, _| cache.push(vec![1_u8; 200_000]));
    assert_eq!(diagnosis.findings[0].kind, Kind::HostGrowth);
    assert!((diagnosis.findings[0].growth_per_step.bytes / 200_000.0 - 1.0).abs() < 0.2, "{diagnosis:#?}");

    let mut log = Vec::new();
    assert_eq!(diagnose(400, |_, step| log.push(format!("step {step}"))).verdict, Verdict::Healthy);
}

#[test]
fn a_buffer_that_fills_is_suspected_then_called_then_withdrawn() {
    let _alone = alone();
    let mut rig = Rig::start();
    let mut buffer = VecDeque::new();
    let mut fill = |_: &_, _| {
        buffer.push_front(Tensor::zeros([100], FLOATS));
        buffer.truncate(70);
    };
    let [early, middle, late] = [24, 40, 60].map(|steps| rig.train(steps, &mut fill));
    assert_eq!((early.verdict, early.suspects[0].status), (Verdict::TooEarly, Status::Suspected));
    assert_eq!(middle.verdict, Verdict::Leak);
    assert_eq!((late.verdict, late.suspects.len()), (Verdict::Healthy, 0));
}

#[test]
fn a_full_buffer_whose_entries_are_replaced_is_at_no_step_a_leak() {
    let _alone = alone();
    let mut rig = Rig::start();
    let mut buffer: VecDeque<_> = (0..150).map(|_| Tensor::zeros([100], FLOATS)).collect();
    let diagnosis = rig.train(200, |_, _| {
        buffer.push_front(Tensor::ones([100], FLOATS));
        buffer.pop_back();
    });
    assert_eq!((diagnosis.verdict, diagnosis.withdrawn.len()), (Verdict::Healthy, 0), "{diagnosis:#?}");
}

#[test]
fn a_small_leak_is_found_under_a_large_sawtooth() {
    let (mut tooth, mut kept) = (Vec::new(), Vec::new());
    let diagnosis = diagnose(100, |activations, step| {
        tooth.push(Tensor::zeros([500, 500], FLOATS));
        tooth.truncate(step as usize % 30);
        kept.push(activations.detach().sum(Dtype::Float));
    });
    assert_leak(&diagnosis, Kind::TensorRetained, "kept.push");
}

#[test]
fn reading_a_data_set_from_before_the_monitor_is_no_leak() {
    let _alone = alone();
    let examples: Vec<_> = (0..200).map(|_| Tensor::zeros([64], FLOATS)).collect();
    let mut rig = Rig::start();
    let diagnosis = rig.train(200, |_, step| drop(examples[step as usize].contiguous().unsqueeze(0).detach()));
    assert_eq!(diagnosis.verdict, Verdict::Healthy, "{diagnosis:#?}");
}
