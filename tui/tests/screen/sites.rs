//! The table of sites: its order, its filter, its idle rows, the mouse, and what a fix leaves.

use crossterm::event::{KeyCode, MouseEventKind};
use leaktop_protocol::command::FixKind;
use leaktop_protocol::event::Event;
use leaktop_protocol::finding::{Finding, Growth, Kind, Status};
use leaktop_protocol::site::{Line, Site};
use leaktop_tui::Mode;

use crate::driver::Driver;
use crate::script::{self, MIB};

fn leaking() -> Driver {
    let mut screen = Driver::new(Mode::Attached, script::leaking());
    for id in 3..6 {
        let stack = vec![Line { file: "src/data.rs".into(), line: id }];
        screen.run().apply(Event::Site(Site { id, stack, ..Site::default() }));
    }
    screen
}

#[test]
fn sites_are_sorted_filtered_and_folded_and_typing_changes_no_training() {
    let mut screen = leaking();
    screen.keys("o");
    assert!(screen.selected().contains("validate train.rs:88"), "the selection stays on the leak");
    ["sites by memory", "and 3 lines with nothing alive"].into_iter().for_each(|text| screen.shows(text));
    screen.hides("data.rs");
    screen.keys("z");
    screen.shows("data.rs:4");
    assert_eq!(screen.keys("z/Data.rs:4q"), []);
    screen.press(KeyCode::Backspace);
    screen.press(KeyCode::Enter);
    assert!(screen.selected().contains("data.rs:4"));
    screen.hides("train.rs");
    screen.press(KeyCode::Esc);
    screen.shows("train.rs");
}

#[test]
fn the_mouse_selects_scrolls_and_turns_pages() {
    let mut screen = leaking();
    screen.click("train train.rs:71", (80, 24));
    assert!(screen.selected().contains("train train.rs:71"));
    screen.point(MouseEventKind::ScrollUp, (0, 0));
    assert!(screen.selected().contains("validate"));
    screen.click("sites  output", (160, 48));
    screen.click("with nothing alive", (80, 24));
    screen.shows("data.rs:5");
    assert_eq!(screen.keys(""), []);
}

#[test]
fn a_fix_that_was_refused_is_not_offered() {
    let mut screen = leaking();
    screen.shows("press d to try detach");
    script::refuse(screen.run(), FixKind::Detach, script::validate());
    screen.shows("press n to try no_grad");
    screen.hides("d detach");
    screen.press(KeyCode::Enter);
    screen.shows("live fix: no_grad ");
}

#[test]
fn a_small_remainder_looks_small_and_shares_its_lines_row() {
    for (left, headline) in
        [(4_096, "LEAK mostly stopped by detach; left: +4 KiB/step"), (MIB, "LEAK +1 MiB/step; 1 of 2 stopped")]
    {
        let (mut screen, growth_per_step) = (leaking(), Growth { bytes: left as f64, tensors: 1.0, nodes: 0.0 });
        script::cure(screen.run(), FixKind::Detach, 300);
        script::diagnose(screen.run(), |diagnosis| {
            diagnosis.growth_per_step = growth_per_step;
            diagnosis.findings.push(Finding {
                id: 2,
                kind: Kind::TensorRetained,
                growth_per_step,
                ..script::finding(Status::Growing)
            });
        });
        screen.shows(headline);
        screen.keys("\t\t");
        assert_eq!(screen.text().matches("validate train.rs:88").count(), 1);
    }
}

#[test]
fn a_fix_goes_to_no_site_of_a_healthy_run_until_one_is_selected() {
    let mut screen = Driver::new(Mode::Attached, script::board(&["classifier"]));
    script::stay_healthy(screen.run(), 100);
    assert_eq!(screen.keys("d"), []);
    screen.shows("no line leaks");
    assert_eq!(screen.keys("jkd").len(), 1);
}
