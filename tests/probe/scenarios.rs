//! The demo's scenarios: their diagnoses, and what the fixes do to them.

use leaktop_probe::Summary;
use leaktop_protocol::finding::{Kind, NoteKind, Outcome, Verdict};
use leaktop_scenarios::{ALL, Setup};
use leaktop_view::history::Figure;
use tch::Device;

use crate::rig::{Rig, alone, blamed};

/// `LEAKTOP_TEST_SEEDS=10` tries more.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("LEAKTOP_TEST_SEEDS").map_or(1, |count| count.parse().expect("a number"))
}

fn train(name: &str, seed: u64, steps: u64, fixes: &[&str]) -> (Summary, Rig) {
    let scenario = ALL.iter().find(|scenario| scenario.name == name).expect("a scenario");
    let mut rig = Rig::with_fixes(fixes);
    let mut trainer = scenario.trainer(&Setup { device: Device::Cpu, seed });
    rig.train(steps, |watch, _| trainer(watch));
    (rig.finish(), rig)
}

fn final_loss(summary: &Summary) -> Option<u64> {
    summary.last.as_ref()?.scalars["loss"].map(f64::to_bits)
}

fn assert_learns(rig: &Rig, scalar: &str) {
    let history = &rig.run().history;
    let series = history.scalar(scalar).and_then(|number| history.series(Figure::Scalar(number))).expect("the scalar");
    let (first, best) = (series.at(1).expect("a first value"), series.extent(300, 400).expect("late values").min);
    assert!(best < first / 2.0, "{scalar} went from {first} to {best}");
}

fn check_leak(name: &str, kind: Kind, scope: &str, line: &str, learns: &str) -> Summary {
    let _alone = alone();
    let check = |seed| {
        let (plain, rig) = train(name, seed, 400, &[]);
        let [finding] = &plain.diagnosis.findings[..] else { panic!("{:#?}", plain.diagnosis.findings) };
        assert_eq!((plain.diagnosis.verdict, finding.kind), (Verdict::Leak, kind));
        assert_eq!(finding.sites[0].scope.as_deref(), Some(scope));
        assert!(blamed(finding).contains(line), "{}", blamed(finding));
        assert_learns(&rig, learns);

        let (fixed, _) = train(name, seed, 400, &["auto"]);
        let outcomes: Vec<_> = fixed.diagnosis.fixes.iter().map(|trial| trial.outcome).collect();
        assert_eq!(outcomes, if kind.is_graph() { vec![Outcome::Stopped] } else { Vec::new() });
        assert_eq!(fixed.last.as_ref().map(|last| last.nodes), Some(0));
        assert_eq!(final_loss(&fixed), final_loss(&plain));
        plain
    };
    seeds().map(check).reduce(|first, _| first).expect("a seed")
}

fn notes(summary: &Summary) -> Vec<NoteKind> {
    summary.diagnosis.notes.iter().map(|note| note.kind).filter(is_of_program).collect()
}

/// Under the sanitizer, a note rightly says that the heap is not seen.
fn is_of_program(kind: &NoteKind) -> bool {
    *kind != NoteKind::NotSeen
}

#[test]
fn stored_outputs_keeps_graphs() {
    let summary = check_leak("stored-outputs", Kind::GraphRetained, "validate", "outputs.push", "loss");
    let (finding, last) = (&summary.diagnosis.findings[0], summary.last.unwrap());
    assert!(finding.confirmed_step <= Some(60));
    assert!((finding.growth_per_step.bytes * 400.0 / last.bytes as f64 - 1.0).abs() < 0.01, "all growth is its own");
    assert_eq!(summary.diagnosis.full_in.unwrap().memory, "host");
}

#[test]
fn loss_sum_chains_two_totals_and_trains_no_autoencoder() {
    let summary = check_leak("loss-sum", Kind::GraphChain, "totals", "_total += &loss", "adversary");
    assert_eq!(summary.diagnosis.findings[0].sites.len(), 2);
    assert_eq!(notes(&summary), [NoteKind::NoGradient]);
}

#[test]
fn metric_cycle_owns_itself_through_max() {
    let summary = check_leak("metric-cycle", Kind::GraphCycle, "accuracy", "index_put_", "loss");
    let path = &summary.diagnosis.findings[0].evidence[0];
    assert!(path.contains("in-place write") && path.contains("MaxBackward"), "{path}");
}

#[test]
fn modules_in_loop_piles_up_parameters() {
    let summary = check_leak("modules-in-loop", Kind::ParametersGrow, "critics", "nn::conv2d", "loss");
    assert!(summary.diagnosis.findings[0].fixes.is_empty());
}

#[test]
fn fold_graph_is_called_within_five_folds() {
    let summary = check_leak("fold-graph", Kind::GraphCycle, "gradients", "grad().copy_", "loss");
    assert!(summary.diagnosis.findings[0].confirmed_step <= Some(5 * 30));
}

#[test]
fn the_healthy_scenarios_are_left_alone() {
    let _alone = alone();
    for (name, expected_notes) in [("held-loss", vec![NoteKind::HeldOver]), ("healthy", Vec::new())] {
        for seed in seeds() {
            let (summary, rig) = train(name, seed, 400, &["auto"]);
            assert_eq!(summary.diagnosis.verdict, Verdict::Healthy, "{:#?}", summary.diagnosis);
            assert!(summary.diagnosis.fixes.is_empty());
            assert_eq!(notes(&summary), expected_notes);
            assert_learns(&rig, "loss");
        }
    }
}

#[test]
fn either_fix_stops_the_graph_and_changes_no_bit_of_the_loss() {
    let _alone = alone();
    for (name, scope) in [("stored-outputs", "validate"), ("loss-sum", "totals"), ("metric-cycle", "accuracy")] {
        let scenario = ALL.iter().find(|scenario| scenario.name == name).unwrap();
        let (plain, _) = train(name, 3, 80, &[]);
        assert!(scenario.scopes.contains(&scope));
        for fix in ["no_grad", "detach"] {
            let (fixed, rig) = train(name, 3, 80, &[&format!("{fix}:{scope}@30")]);
            let nodes = rig.run().history.series(Figure::Nodes).unwrap();
            assert_eq!(nodes.at(80), nodes.at(32), "{name} {fix}");
            assert_eq!(nodes.at(80) == Some(0.0), fix == "detach", "only detach reclaims");
            assert_eq!(fixed.diagnosis.fixes[0].outcome, Outcome::Stopped, "{name} {fix}");
            assert_eq!(final_loss(&fixed), final_loss(&plain), "{name} {fix}");
        }
    }
}
