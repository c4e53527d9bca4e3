//! Scripted runs: a model that trains on a GPU, and a validation that may leak.

use leaktop_protocol::command::FixKind;
use leaktop_protocol::event::{DeviceSample, End, Ending, Event, Sample, SiteCounts, Start};
use leaktop_protocol::finding::{
    Diagnosis, Excerpt, Finding, Forecast, Growth, Kind, Note, NoteKind, Outcome, Status, Trial, Verdict,
};
use leaktop_protocol::site::{Line, Place, Site};
use leaktop_view::board::Board;
use leaktop_view::comparison::{Comparison, Lane};
use leaktop_view::run::Run;

pub const MIB: u64 = 1 << 20;
pub const LEAK: Growth = Growth { bytes: 2.0 * MIB as f64, tensors: 3.0, nodes: 5.0 };
const FILE: &str = "src/train.rs";

fn site(id: u32, scope: &str, line: u32) -> Site {
    let stack = vec![Line { file: FILE.into(), line }];
    Site { id, op: "aten::linear".into(), scopes: vec![scope.into()], stack, ..Site::default() }
}

pub fn train() -> Vec<Place> {
    vec![site(1, "train", 71).place()]
}

pub fn validate() -> Vec<Place> {
    vec![site(2, "validate", 88).place()]
}

/// A board whose runs have attached, but made no step.
pub fn board(names: &[&str]) -> Board {
    let mut board = Board::live("classifier".into());
    for name in names {
        let index = board.add_run((*name).into());
        let start = Start { program: "classifier".into(), pid: 4242, torch: "2.15.0".into(), ..Start::default() };
        let sites = [site(1, "train", 71), site(2, "validate", 88)].map(Event::Site);
        [Event::Start(start)].into_iter().chain(sites).for_each(|event| board.runs[index].apply(event));
    }
    board
}

/// The end of a step at which validation keeps this many graphs.
pub fn sample(step: u64, kept: u64) -> Sample {
    let sites = vec![
        SiteCounts { site: 0, tensors: 8, bytes: 400 * MIB, nodes: 0 },
        SiteCounts { site: 1, tensors: 24, bytes: 800 * MIB, nodes: 8 },
        SiteCounts { site: 2, tensors: 3 * kept, bytes: 2 * MIB * kept, nodes: 5 * kept },
    ];
    let bytes = sites.iter().map(|site| site.bytes).sum();
    let device = DeviceSample {
        name: "cuda:0".into(),
        tensor_bytes: bytes,
        reserved: Some(bytes + 30 * MIB),
        used: Some(bytes + 430 * MIB),
        total: Some(24_576 * MIB),
        ..DeviceSample::default()
    };
    Sample {
        step,
        ms: 38.0,
        tensors: 32 + 3 * kept,
        bytes,
        nodes: 8 + 5 * kept,
        backward_nodes: 41,
        rss: Some(900 * MIB),
        heap: Some(300 * MIB),
        scalars: [("loss".to_owned(), Some(90.0 / (step + 40) as f64))].into(),
        devices: vec![device],
        sites,
        ..Sample::default()
    }
}

/// Trains up to a step. `kept` gives the graphs kept at each.
pub fn advance(run: &mut Run, to: u64, kept: impl Fn(u64) -> u64) {
    (run.steps() + 1..=to).for_each(|step| run.apply(Event::Sample(sample(step, kept(step)))));
}

pub fn diagnose(run: &mut Run, change: impl FnOnce(&mut Diagnosis)) {
    let mut diagnosis = Diagnosis { step: run.steps(), feeds_loss: vec![1], ..run.diagnosis.clone() };
    change(&mut diagnosis);
    run.apply(Event::Diagnosis(Box::new(diagnosis)));
}

pub fn finding(status: Status) -> Finding {
    let change = "Keep a .detach() or a plain number, or run the line under tch::no_grad(|| ...).";
    Finding {
        id: 1,
        kind: Kind::GraphRetained,
        status,
        sites: validate(),
        source: vec![Excerpt { file: FILE.into(), line: 88, text: "outputs.push(model.forward(&x));".into() }],
        growth_per_step: LEAK,
        since_step: 1,
        fixes: vec![FixKind::Detach, FixKind::NoGrad],
        explanation: "A tensor made here is kept after its step, and keeps its whole graph alive.".to_owned(),
        change: change.into(),
        evidence: vec!["each kept graph: AddmmBackward0 ← ReluBackward0 ← ConvolutionBackward0".into()],
        members: vec![2],
        ..Finding::default()
    }
}

/// Leaks up to a step, and is found out.
pub fn leak(run: &mut Run, to: u64) {
    advance(run, to, |step| step);
    diagnose(run, |diagnosis| {
        (diagnosis.verdict, diagnosis.growth_per_step) = (Verdict::Leak, LEAK);
        diagnosis.full_in = Some(Forecast { memory: "cuda:0".into(), steps: 11_000.0, seconds: 420.0 });
        diagnosis.findings = vec![finding(Status::Growing)];
    });
}

/// Trains up to a step with a sawtooth and no leak.
pub fn stay_healthy(run: &mut Run, to: u64) {
    advance(run, to, |step| step % 50);
    let text = "The last step's graph is kept into the next, which costs 12 MiB.".into();
    diagnose(run, |diagnosis| {
        (diagnosis.verdict, diagnosis.notes) =
            (Verdict::Healthy, vec![Note { is_minor: false, kind: NoteKind::HeldOver, text }]);
    });
}

pub fn switch_on(run: &mut Run, fix: FixKind, sites: Vec<Place>) {
    let trial = Trial {
        fix,
        finding: (sites == validate()).then_some(1),
        sites,
        step: run.steps(),
        until_step: None,
        outcome: Outcome::TooEarly,
        reason: None,
        insisted: false,
        growth_before: Some(LEAK),
        growth_after: None,
        reclaimed_bytes: 0,
        reclaimed_nodes: 0,
    };
    diagnose(run, |diagnosis| diagnosis.fixes.push(trial));
}

pub fn refuse(run: &mut Run, fix: FixKind, sites: Vec<Place>) {
    switch_on(run, fix, sites);
    diagnose(run, |diagnosis| {
        diagnosis.fixes.iter_mut().rev().take(1).for_each(|trial| {
            (trial.outcome, trial.until_step) = (Outcome::Refused, Some(trial.step));
            trial.reason = Some("backward runs through it, so no_grad would break training".into());
        });
    });
}

/// Switches a fix on that stops the leak, and trains up to a step.
pub fn cure(run: &mut Run, fix: FixKind, to: u64) {
    let left = if fix == FixKind::Detach { 0 } else { run.steps() };
    let reclaimed_bytes = 2 * MIB * (run.steps() - left);
    switch_on(run, fix, validate());
    advance(run, to, |_| left);
    diagnose(run, |diagnosis| {
        (diagnosis.growth_per_step, diagnosis.full_in) = (Growth::default(), None);
        diagnosis.findings = vec![finding(Status::Stopped)];
        diagnosis.fixes.iter_mut().rev().take(1).for_each(|trial| {
            (trial.outcome, trial.growth_after) = (Outcome::Stopped, Some(Growth::default()));
            trial.reclaimed_bytes = reclaimed_bytes;
        });
    });
}

pub fn end(run: &mut Run, ended: Ending, reason: Option<&str>) {
    run.apply(Event::End(End::new(ended, reason.map(str::to_owned))));
}

/// One run that has leaked for 180 steps.
pub fn leaking() -> Board {
    let mut board = board(&[""]);
    leak(&mut board.runs[0], 180);
    board
}

/// Four ranks, of which the third leaks.
pub fn ranks() -> Board {
    let mut board = board(&["rank 0", "rank 1", "rank 2", "rank 3"]);
    for (index, run) in board.runs.iter_mut().enumerate() {
        if index == 2 { leak(run, 180) } else { stay_healthy(run, 180) }
    }
    board
}

/// A comparison in which both fixes work, and the last lane is behind.
pub fn lanes() -> Board {
    let mut board = board(&["none", "no_grad", "detach"]);
    leak(&mut board.runs[0], 200);
    for (index, fix, to) in [(1, FixKind::NoGrad, 200), (2, FixKind::Detach, 150)] {
        leak(&mut board.runs[index], 60);
        cure(&mut board.runs[index], fix, to);
    }
    let lane = |run: &Run| Lane {
        name: run.name.clone(),
        fix: run.name.clone(),
        first_different_step: None,
        growth_per_step: Some(run.diagnosis.growth_per_step),
        peak_bytes: run.peak_bytes(),
        true_peak_bytes: run.true_peak_bytes(),
        ms_per_step: run.ms_per_step(),
        same_training: Some(true),
        training: "same".into(),
        result: if run.diagnosis.fixes.is_empty() { "leaking" } else { "leak stopped at 60" }.into(),
    };
    let recommendation = "Commit no_grad at train.rs:88: it stops the leak and trains the same.".into();
    let lanes = board.runs.iter().map(lane).collect();
    board.comparison = Some(Comparison { best: Some("no_grad".into()), best_lane: Some(1), recommendation, lanes });
    board
}
