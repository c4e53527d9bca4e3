//! A case from suspicion to its end.

use leaktop_diagnosis::HolderKind;
use leaktop_protocol::event::SiteCounts;
use leaktop_protocol::finding::{Kind, NoteKind, Status, Verdict};
use leaktop_protocol::site::ADOPTED;

use crate::fake::{Training, graphs, tensors};

#[test]
fn growth_is_suspected_then_confirmed_then_withdrawn_when_it_ends() {
    let mut training = Training::new(&[]);
    let [early, middle, late] =
        [24, 60, 100].map(|last| training.until(last, |step, _| vec![tensors(1, step.min(70))]));
    assert_eq!((early.verdict, early.suspects[0].status), (Verdict::TooEarly, Status::Suspected));
    let finding = &middle.findings[0];
    assert_eq!(
        (finding.id, finding.confirmed_step, finding.holder.as_deref()),
        (early.suspects[0].id, Some(44), Some("kept"))
    );
    assert_eq!((late.verdict, late.suspects.len()), (Verdict::Healthy, 0));
    assert_eq!(late.withdrawn[0].finding.id, finding.id);
    assert!(late.withdrawn[0].reason.contains("stopped growing"), "{}", late.withdrawn[0].reason);
}

#[test]
fn graphs_and_tensors_are_findings_of_their_own() {
    let diagnosis = Training::new(&[]).until(60, |step, _| vec![graphs(1, step), tensors(2, 5 * step), tensors(3, 7)]);
    let found: Vec<_> = diagnosis.findings.iter().map(|finding| (finding.kind, finding.sites[0].line)).collect();
    assert_eq!(found, [(Kind::TensorRetained, Some(2)), (Kind::GraphRetained, Some(1))]);
    assert_eq!(diagnosis.growth_per_step.bytes, 6000.0);
}

/// The verdict on a holder of fixed length whose line's count rises, while the heap keeps `kept` bytes a step.
fn verdict_on_slots(kept: u64) -> Verdict {
    let mut training = Training::new(&[]);
    training.fake.holder.length = Some(5000);
    let is_found = (1..=200).any(|step| {
        let sites = vec![tensors(ADOPTED, 10), SiteCounts { bytes: 8000 * step, ..tensors(1, step) }];
        let diagnosis =
            training.take(&training.sample(step, sites), (step % 8 == 2).then_some((100 << 20) + kept * step));
        diagnosis.findings.iter().any(|finding| finding.kind == Kind::TensorRetained)
    });
    if is_found { Verdict::Leak } else { Verdict::Healthy }
}

#[test]
fn a_holder_of_fixed_length_leaks_only_if_the_heap_grows_with_it() {
    assert_eq!([8000, 0].map(verdict_on_slots), [Verdict::Leak, Verdict::Healthy]);
}

#[test]
fn garbage_is_a_note_until_a_variable_holds_what_grows() {
    let mut training = Training::new(&[]);
    training.fake.holder.kind = HolderKind::Uncollected;
    let diagnoses: Vec<_> = (1..=200).map(|last| training.until(last, |step, _| vec![tensors(1, step)])).collect();
    assert!(diagnoses[48..].iter().all(|each| each.verdict == Verdict::Healthy && each.suspects.is_empty()));
    assert_eq!(Vec::from_iter(diagnoses[199].notes.iter().map(|note| note.kind)), [NoteKind::Garbage]);
    training.fake.holder.kind = HolderKind::Container;
    assert_eq!(training.until(300, |step, _| vec![tensors(1, step)]).verdict, Verdict::Leak);
}

#[test]
fn garbage_that_is_about_to_fill_the_memory_is_a_leak() {
    let mut training = Training::new(&[]);
    (training.fake.holder.kind, training.host_free) = (HolderKind::Uncollected, Some(10_000));
    let diagnosis = training.until(60, |step, _| vec![tensors(1, step)]);
    assert!(diagnosis.findings[0].change.contains("gc.collect()"), "{diagnosis:?}");
}

#[test]
fn leaks_with_one_holder_are_one_finding_at_their_joint_rate() {
    let mut training = Training::new(&[]);
    training.fake.holder.pattern = "memory".to_owned();
    let diagnosis = training.until(100, |step, _| vec![tensors(1, step), tensors(2, 2 * step)]);
    let [finding] = &diagnosis.findings[..] else { panic!("{:?}", diagnosis.findings) };
    assert_eq!((finding.sites.len(), finding.growth_per_step.bytes), (2, 3000.0));
}

#[test]
fn what_an_evaluation_gathers_and_frees_is_a_note_and_what_training_keeps_is_a_leak() {
    for is_evaluation in [true, false] {
        let mut training = Training::new(&[]);
        training.fake.holder.is_read = true;
        let counts = |step: u64, fake: &mut crate::fake::Fake| {
            let is_gathering = (50..250).contains(&step);
            fake.is_evaluating = is_evaluation && is_gathering;
            vec![tensors(1, if is_gathering { step - 50 } else { 0 })]
        };
        let diagnoses: Vec<_> = (1..=300).map(|last| training.until(last, counts)).collect();
        assert_eq!(diagnoses.iter().any(|diagnosis| diagnosis.verdict == Verdict::Leak), !is_evaluation);
        assert!(diagnoses[299].notes.iter().any(|note| note.kind == NoteKind::Released));
    }
}

#[test]
fn intended_growth_is_listed_apart_until_the_mark_is_taken_away() {
    let mut training = Training::new(&[]);
    training.diagnoser = training.diagnoser.ignoring(vec!["train.py:1".to_owned()]);
    let diagnosis = training.until(100, |step, _| vec![tensors(1, step)]);
    assert_eq!((diagnosis.verdict, diagnosis.ignored.len(), diagnosis.full_in), (Verdict::Healthy, 1, None));
    training.diagnoser.ignore(diagnosis.ignored[0].id, false);
    assert_eq!(training.until(104, |step, _| vec![tensors(1, step)]).verdict, Verdict::Leak);
}
