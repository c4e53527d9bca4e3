//! Keys that change only the view: selection, pages, time and quitting.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use leaktop_protocol::event::Ending;
use leaktop_tui::{Exit, Mode, Stream};

use crate::desk::{Desk, REPLAY};
use crate::script;

#[test]
fn the_selection_follows_the_fastest_growth_until_the_user_moves() {
    let steady = || {
        let mut desk = Desk::new(Mode::Demo, script::board(&[""]));
        script::advance(desk.run(), 20, |_| 0);
        assert!(desk.selected().contains("train train.rs:71"));
        desk
    };
    let (mut untouched, mut moved) = (steady(), steady());
    moved.keys("jk");
    for desk in [&mut untouched, &mut moved] {
        script::leak(desk.run(), 100);
    }
    assert!(untouched.selected().contains("validate train.rs:88"));
    assert!(moved.selected().contains("train train.rs:71"));
}

#[test]
fn the_row_of_older_tensors_states_the_limit_of_adoption() {
    let mut desk = Desk::new(Mode::Demo, script::leaking());
    desk.keys("jj");
    desk.shows("first 3 steps");
    assert_eq!(desk.keys("d"), []);
    desk.shows("needs a line or a scope");
}

#[test]
fn quitting_asks_only_while_the_users_own_training_runs() {
    let quit = KeyCode::Char('q');
    assert_eq!(Desk::new(Mode::Demo, script::leaking()).press(quit), Some(Exit::StopTraining));
    assert_eq!(Desk::new(Mode::Compare, script::lanes()).press(quit), Some(Exit::StopTraining));
    assert_eq!(Desk::new(REPLAY, script::leaking()).press(quit), Some(Exit::LeaveRunning));
    let mut desk = Desk::new(Mode::Attached, script::leaking());
    for (answer, exit) in [('s', Some(Exit::StopTraining)), ('l', Some(Exit::LeaveRunning)), ('n', None)] {
        desk.keys("q");
        desk.shows("Stop it, or let it go on?");
        assert_eq!(desk.press(KeyCode::Char(answer)), exit);
    }
    let control_c = KeyEvent::new(KeyCode::Char('c'), KeyModifiers::CONTROL);
    assert_eq!(desk.app.press(control_c, &desk.board), Some(Exit::StopTraining));
    script::end(desk.run(), Ending::Finished, None);
    assert_eq!(desk.press(quit), Some(Exit::LeaveRunning));
}

#[test]
fn the_cursor_shows_the_past_and_holds_still_while_a_followed_run_grows() {
    let mut desk = Desk::new(Mode::Replay { follow: true }, script::leaking());
    desk.keys("g.........");
    script::leak(desk.run(), 200);
    ["FOLLOWING", "step 10 of 200", "tensors 62 "].into_iter().for_each(|text| desk.shows(text));
    desk.keys("G");
    script::leak(desk.run(), 220);
    desk.shows("step 220 ");
}

#[test]
fn zooming_narrows_the_axis_and_escape_undoes_it() {
    let mut desk = Desk::new(REPLAY, script::leaking());
    desk.keys("+");
    desk.shows("step 91 ┈");
    desk.keys("+-");
    desk.shows("step 92 ┈");
    desk.press(KeyCode::Esc);
    desk.shows("step 1 ┈");
}

#[test]
fn two_marks_give_what_each_site_gained_in_either_order() {
    let mut desk = Desk::new(REPLAY, script::leaking());
    desk.keys("m,,,,,,,,,,m");
    desk.shows("grew in steps 170-180");
    let row = desk.selected();
    assert_eq!(row.split_whitespace().skip(4).take(4).collect::<Vec<_>>(), ["+20", "MiB", "+30", "+50"], "{row}");
}

#[test]
fn enter_opens_the_rank_that_leaks() {
    let mut desk = Desk::new(Mode::Attached, script::ranks());
    desk.press(KeyCode::Enter);
    desk.shows("rank 2: LEAK");
    desk.keys("]");
    desk.shows("rank 3: HEALTHY");
}

#[test]
fn the_output_page_scrolls_back_and_stops_at_the_first_line() {
    let mut desk = Desk::new(Mode::Attached, script::leaking());
    (1..=30).for_each(|number| desk.output.push(Stream::Stdout, format!("line {number}.\n").as_bytes()));
    desk.keys("\t\t\t");
    desk.shows("line 30.");
    desk.hides("line 1.");
    desk.keys(&"k".repeat(50));
    desk.shows("line 1.");
    desk.keys("j");
    desk.hides("line 1.");
}
