//! The inside of a step: its peak, growth across its passes, and a death by memory.

use insta::assert_snapshot;
use leaktop_protocol::command::{Command, FixKind};
use leaktop_protocol::event::{End, Ending, Event};
use leaktop_protocol::finding::{Finding, Status, Verdict};
use leaktop_protocol::peak::{Cause, ModuleBytes, Oom, Peak, PlaceBytes, Progress, Role, Roles, TensorBytes};
use leaktop_protocol::site::Place;
use leaktop_tui::Mode;
use leaktop_view::headline::Tone;
use leaktop_view::report::{self, html, words};
use leaktop_view::run::Run;

use crate::driver::Driver;
use crate::report::assert_has;
use crate::script::{self, MIB};

pub fn peak() -> Peak {
    let site = |(place, mib, role, text): (&str, u64, Role, &str)| PlaceBytes {
        place: if place.is_empty() { Place::default() } else { Place::parse(place) },
        bytes: mib * MIB,
        role,
        text: (!text.is_empty()).then(|| text.to_owned()),
    };
    let module = |(name, mib, saved): (&str, u64, u64)| ModuleBytes {
        name: name.into(),
        bytes: mib * MIB,
        activations: saved * MIB,
    };
    let tensors = |(shape, count, mib, role, site): (&str, u64, u64, Role, &str)| TensorBytes {
        shape: Some(shape.into()),
        count,
        bytes: mib * MIB,
        role,
        site: Place::parse(site),
    };
    let [parameters, gradients, optimizer, activations, other, unattributed] =
        [400, 100, 800, 2_400, 260, 40].map(|mib| mib * MIB);
    let layers: Vec<_> = (0..6).map(|layer| format!("encoder.layers.{layer}")).collect();
    let modules = [("encoder", 3_000, 2_100), ("encoder.layers", 3_000, 2_100), ("head", 700, 300)];
    Peak {
        device: "cuda:0".into(),
        bytes: 4_000 * MIB,
        step: 60,
        site: Some(Place::parse("train.rs:74")),
        op: Some("aten::mm".into()),
        roles: Roles { parameters, gradients, optimizer, activations, other, unattributed },
        sites: [
            (
                "model.rs:31",
                1_500,
                Role::Activations,
                "let scores = q.matmul(&k.transpose(-2, -1)).softmax(-1, Float);",
            ),
            ("model.rs:38", 900, Role::Activations, "let hidden = self.up.forward(&x).gelu(\"none\");"),
            ("train.rs:75", 800, Role::Optimizer, "optimizer.step();"),
            ("", 400, Role::Parameters, ""),
            ("train.rs:74", 360, Role::Other, "loss.backward();"),
        ]
        .map(site)
        .into(),
        modules: modules.into_iter().chain(layers.iter().map(|name| (name.as_str(), 500, 350))).map(module).collect(),
        tensors: [
            ("float32[64, 1000, 1024]", 6, 250, Role::Activations, "model.rs:31"),
            ("float32[64, 600, 1024]", 6, 150, Role::Activations, "model.rs:38"),
            ("float32[25600, 1024]", 1, 100, Role::Parameters, "model.rs:12"),
        ]
        .map(tensors)
        .into(),
    }
}

/// A healthy run in which every twentieth batch is a long one.
fn spiky() -> Driver {
    let mut screen = Driver::new(Mode::Attached, script::board(&[""]));
    for step in 1..=120 {
        let mut sample = script::sample(step, 0);
        sample.devices[0].peak = Some(if step % 20 == 0 { 4_000 } else { 2_800 } * MIB);
        screen.run().apply(Event::Sample(sample));
    }
    script::diagnose(screen.run(), |diagnosis| diagnosis.verdict = Verdict::Healthy);
    screen.run().apply(Event::Peak(Box::new(peak())));
    screen
}

fn die(run: &mut Run, cause: Cause) {
    let advice = "Use a smaller batch, or checkpoint encoder.layers, which would save about 1.7 GiB.".to_owned();
    let reason = Some(format!("cuda:0 ran out of memory in step 121. {advice}"));
    let oom = Oom { cause, device: "cuda:0".into(), requested: Some(250 * MIB), advice, kills: None };
    run.apply(Event::End(End { oom: Some(oom), ..End::new(Ending::OutOfMemory, reason) }));
}

/// Validation keeps a graph on each of its passes, and is found out.
fn pile_up(run: &mut Run) {
    let step = run.steps() + 1;
    for pass in 1..=12 {
        let bytes = (1_200 + 300 * pass) * MIB;
        let (seconds, passes, room) = (pass as f64, Some(pass), Some(8_000 * MIB - bytes));
        run.apply(Event::Progress(Progress {
            step,
            seconds,
            passes,
            device: "cuda:0".into(),
            bytes,
            peak: bytes,
            room,
        }));
    }
    let mut finding = Finding { per_pass: true, since_step: step, ..script::finding(Status::Growing) };
    finding.growth_per_step.bytes = (300 * MIB) as f64;
    script::diagnose(run, |diagnosis| (diagnosis.verdict, diagnosis.findings) = (Verdict::Leak, vec![finding]));
}

#[test]
fn peaks_stand_above_what_is_held_and_have_a_page() {
    let mut screen = spiky();
    assert_snapshot!("spikes_80x24", screen.frame(80, 24));
    screen.keys("P");
    assert_snapshot!("peak_80x24", screen.frame(80, 24));
    assert_snapshot!("peak_130x40", screen.frame(130, 40));
    let manual = include_str!("../../../docs/screen.md");
    for line in screen.text().lines().take(21).skip(2) {
        assert!(manual.contains(line.trim_matches('"').trim_end()), "the manual lacks {line}");
    }
}

#[test]
fn scrolling_opens_the_lists_in_full() {
    let mut screen = spiky();
    screen.keys("P");
    assert!(!screen.frame(80, 14).to_string().contains("└ 5"));
    screen.keys(&"j".repeat(20));
    assert!(screen.frame(80, 14).to_string().contains("└ 5"));
}

#[test]
fn a_death_by_memory_leads_with_its_cause_and_is_never_healthy() {
    let mut screen = spiky();
    die(screen.run(), Cause::StepTooLarge);
    assert_snapshot!("post_mortem_80x24", screen.frame(80, 24));
    screen.keys("P");
    screen.shows("OUT OF MEMORY: cuda:0 ran out of memory");
    assert_eq!(screen.board.headline(), ("OUT OF MEMORY: the step is too large".to_owned(), Tone::Bad));
    assert!(!html::page(&screen.board).contains("HEALTHY") && !words::report(&screen.board).contains("HEALTHY"));
    assert_has(&report::json(&screen.board), &[r#""verdict": "healthy""#, r#""cause": "step-too-large""#]);
}

#[test]
fn the_rank_that_died_of_memory_speaks_for_the_job() {
    let mut screen = Driver::new(Mode::Attached, script::ranks());
    screen.board.runs[0].apply(Event::Peak(Box::new(Peak { bytes: u64::MAX, step: 7, ..peak() })));
    screen.board.runs[3].apply(Event::Peak(Box::new(peak())));
    die(&mut screen.board.runs[3], Cause::Fragmentation);
    screen.shows("rank 3: OUT OF MEMORY: fragmentation");
    assert_has(&words::report(&screen.board), &["rank 3: at the failure 3.9 GiB on cuda:0 in step 60"]);
}

#[test]
fn growth_within_a_step_is_charted_as_it_goes_until_the_step_ends() {
    let mut screen = spiky();
    pile_up(screen.run());
    assert_snapshot!("passes_80x24", screen.frame(80, 24));
    assert_has(&words::report(&screen.board), &["+300 MiB, +3 tensors, +5 nodes per pass within step 121"]);
    script::advance(screen.run(), 121, |_| 0);
    screen.hides("in step 121 for");
}

#[test]
fn a_fix_can_be_switched_before_the_first_step_has_ended() {
    let mut screen = Driver::new(Mode::Attached, script::board(&[""]));
    pile_up(screen.run());
    ["LEAK +300 MiB/pass", "cuda:0 in step 1 4.7 GiB", "press d"].into_iter().for_each(|text| screen.shows(text));
    assert!(matches!(screen.keys("d")[..], [(0, Command::Fix { fix: FixKind::Detach, on: true, .. })]));
    die(screen.run(), Cause::Leak);
    assert_has(&html::page(&screen.board), &["OUT OF MEMORY: LEAK +300 MiB/pass", "4.7 GiB in use after 12 passes"]);
}

#[test]
fn the_reports_have_the_peak() {
    let board = spiky().board;
    let shared = ["3.9 GiB on cuda:0 in step 60, at train.rs:74 (aten::mm)", "6 × float32[64, 1000, 1024]", "├ 0"];
    let (page, text) = (html::page(&board), words::report(&board));
    assert_has(&page, &shared);
    assert_has(
        &page,
        &[r#"class="activations" title="activations 2.3 GiB" style="width:60.00%""#, r#"class="spike" d="M"#],
    );
    assert_has(&text, &shared);
    assert_has(&text, &["40 MiB   1%  unattributed", "train.rs:75 | optimizer.step();", "before the monitor"]);
}

#[test]
fn the_inside_of_a_step_draws_at_every_size() {
    let (sides, mut screen) = ([0, 1, 2, 3, 5, 9, 11, 17, 33, 79, 125], spiky());
    pile_up(screen.run());
    die(screen.run(), Cause::Leak);
    for (keys, wanted) in [("", "cuda:0 in step 121"), ("P", "by line"), ("jjj", "by line")] {
        screen.keys(keys);
        for (width, height) in sides.into_iter().flat_map(|width| sides.map(|height| (width, height % 85))) {
            let frame = screen.frame(width, height);
            assert!(width < 79 || height < 33 || frame.to_string().contains(wanted), "{frame}");
        }
    }
}
