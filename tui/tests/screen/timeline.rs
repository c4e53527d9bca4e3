//! The timeline of one step, and the overview of a run that has nothing to explain.

use crossterm::event::{KeyCode, MouseButton, MouseEventKind};
use insta::assert_snapshot;
use leaktop_protocol::event::{DeviceSample, Ending, Event, Sample};
use leaktop_protocol::finding::Verdict;
use leaktop_protocol::peak::{Peak, PlaceBytes, Role, Roles};
use leaktop_protocol::timeline::{Moment, Phase, StepTimeline};
use leaktop_tui::Mode;
use leaktop_view::board::Board;
use leaktop_view::report::html;

use crate::driver::{Driver, REPLAY};
use crate::script::{self, MIB};

/// Activations rise for 40 operators and fall for 40, while gradients rise.
fn timeline() -> StepTimeline {
    let moment = |operator: u64| Moment {
        operator,
        phase: [Phase::Forward, Phase::Backward, Phase::Optimizer][(operator as usize - 1) / 40],
        site: Some(1),
        module: (operator <= 40).then(|| format!("layers.{}", (operator - 1) / 10)),
        roles: Roles {
            parameters: 400 * MIB,
            optimizer: 800 * MIB,
            gradients: 10 * MIB * (operator.clamp(40, 80) - 40),
            activations: 70 * MIB * 40_u64.saturating_sub(operator.abs_diff(40)),
            ..Roles::default()
        },
    };
    let moments = (1..=100).map(moment).collect();
    StepTimeline {
        device: "cuda:0".into(),
        step: 2,
        limit: Some(5_000 * MIB),
        operators: 100,
        moments,
        ..Default::default()
    }
}

fn fitting(steps: u64) -> Board {
    let mut board = script::board(&[""]);
    let (run, timeline) = (&mut board.runs[0], timeline());
    for sample in (1..=steps).map(|step| script::sample(step, 0)) {
        let (used, total) = (Some(4_400 * MIB), Some(5_400 * MIB));
        let (peak, room, reserved) = (Some(4_000 * MIB), Some(3_800 * MIB), Some(4_000 * MIB));
        let devices = vec![DeviceSample { peak, room, reserved, used, total, ..sample.devices[0].clone() }];
        run.apply(Event::Sample(Sample { devices, ..sample }));
    }
    let line = |place, mib: u64, role, text: Option<&str>| PlaceBytes {
        place,
        bytes: mib * MIB,
        role,
        text: text.map(Into::into),
    };
    let sites = vec![
        line(script::validate().remove(0), 2_800, Role::Activations, Some("let loss = model.forward(&x);")),
        line(script::train().remove(0), 800, Role::Optimizer, Some("optimizer.step();")),
        line(Default::default(), 400, Role::Parameters, None),
    ];
    let roles = timeline.moments[39].roles;
    run.apply(Event::Peak(Box::new(Peak {
        device: "cuda:0".into(),
        bytes: roles.total(),
        step: 2,
        roles,
        sites,
        ..Peak::default()
    })));
    run.apply(Event::Timeline(Box::new(timeline)));
    board
}

pub fn healthy() -> Board {
    let mut board = fitting(100);
    script::diagnose(&mut board.runs[0], |diagnosis| diagnosis.verdict = Verdict::Healthy);
    board
}

#[test]
fn a_healthy_or_short_run_leads_with_its_peak_and_its_room() {
    let mut screen = Driver::new(Mode::Attached, healthy());
    assert_snapshot!("calm_80x24", screen.frame(80, 24));
    assert_snapshot!("calm_160x48", screen.frame(160, 48));
    screen.shows("HEALTHY: peak 3.9 GiB, 1000 MiB to spare");
    screen.press(KeyCode::Down);
    screen.shows("sites");
    screen.press(KeyCode::Esc);
    screen.shows("inside step 2");

    let mut screen = Driver::new(Mode::Attached, fitting(3));
    script::end(screen.run(), Ending::Finished, None);
    assert_snapshot!("short_80x24", screen.frame(80, 24));
}

#[test]
fn the_cursor_names_the_operator_the_line_and_the_module() {
    let mut screen = Driver::new(REPLAY, healthy());
    screen.keys("T");
    assert_snapshot!("timeline_80x24", screen.frame(80, 24));
    screen.keys("g.........,.");
    for text in
        ["at the cursor: 1.9 GiB in use; forward, operator 10 of 100", "aten::linear in layers.0", "train.rs:71"]
    {
        screen.shows(text);
    }
    let frame = screen.text();
    let column = frame.lines().find_map(|line| Some(line[..line.find("▼ peak")?].chars().count() - 1));
    screen.point(MouseEventKind::Down(MouseButton::Left), (column.unwrap_or(0) as u16, 10));
    screen.shows("at the peak: 3.9 GiB in use; forward, operator 40 of 100");
}

#[test]
fn the_report_has_the_same_picture_with_axes_and_code() {
    let mut board = healthy();
    script::diagnose(&mut board.runs[0], |diagnosis| {
        diagnosis.suspects = vec![script::finding(Default::default())];
        diagnosis.suspects[0].change = "Empty `<kept>` now and then.".into();
    });
    let page = html::page(&board);
    for text in
        ["inside step 2 on cuda:0", "limit 4.9 GiB", ">backward<", ">2 GiB<", ">60<", "<code>&lt;kept&gt;</code>"]
    {
        assert!(page.contains(text), "{text}");
    }
    assert!(!page.contains('`') && !page.contains("<script") && !page.contains("press "));
    assert!(html::cell::picture(&healthy()).contains("inside step 2"));
}
