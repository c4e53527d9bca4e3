//! Keys that change only the view: selection, pages, time and quitting.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use leaktop_protocol::event::Ending;
use leaktop_tui::{Exit, Mode, Stream};

use crate::driver::{Driver, REPLAY};
use crate::script;

#[test]
fn the_selection_follows_the_fastest_growth_until_the_user_moves() {
    let steady = || {
        let mut screen = Driver::new(Mode::Demo, script::board(&[""]));
        script::advance(screen.run(), 20, |_| 0);
        assert!(screen.selected().contains("train train.rs:71"));
        screen
    };
    let (mut untouched, mut moved) = (steady(), steady());
    moved.keys("jk");
    for screen in [&mut untouched, &mut moved] {
        script::leak(screen.run(), 100);
    }
    assert!(untouched.selected().contains("validate train.rs:88"));
    assert!(moved.selected().contains("train train.rs:71"));
}

#[test]
fn the_row_of_older_tensors_states_the_limit_of_adoption() {
    let mut screen = Driver::new(Mode::Demo, script::leaking());
    screen.keys("jj");
    screen.shows("first 3 steps");
    assert_eq!(screen.keys("d"), []);
    screen.shows("needs a line or a scope");
}

#[test]
fn quitting_asks_only_while_the_users_own_training_runs() {
    let quit = KeyCode::Char('q');
    assert_eq!(Driver::new(Mode::Demo, script::leaking()).press(quit), Some(Exit::StopTraining));
    assert_eq!(Driver::new(Mode::Compare, script::lanes()).press(quit), Some(Exit::StopTraining));
    assert_eq!(Driver::new(REPLAY, script::leaking()).press(quit), Some(Exit::LeaveRunning));
    let mut screen = Driver::new(Mode::Attached, script::leaking());
    for (answer, exit) in [('s', Some(Exit::StopTraining)), ('l', Some(Exit::LeaveRunning)), ('n', None)] {
        screen.keys("q");
        screen.shows("Stop it, or let it go on?");
        assert_eq!(screen.press(KeyCode::Char(answer)), exit);
    }
    let control_c = KeyEvent::new(KeyCode::Char('c'), KeyModifiers::CONTROL);
    assert_eq!(screen.app.press(control_c, &screen.board), Some(Exit::StopTraining));
    script::end(screen.run(), Ending::Finished, None);
    assert_eq!(screen.press(quit), Some(Exit::LeaveRunning));
}

#[test]
fn the_cursor_shows_the_past_and_holds_still_while_a_followed_run_grows() {
    let mut screen = Driver::new(Mode::Replay { follow: true }, script::leaking());
    screen.keys("g.........");
    script::leak(screen.run(), 200);
    ["FOLLOWING", "step 10 of 200", "tensors 62 "].into_iter().for_each(|text| screen.shows(text));
    screen.keys("G");
    script::leak(screen.run(), 220);
    screen.shows("step 220 ");
}

#[test]
fn zooming_narrows_the_axis_and_escape_undoes_it() {
    let mut screen = Driver::new(REPLAY, script::leaking());
    screen.keys("+");
    screen.shows("step 91 ┈");
    screen.keys("+-");
    screen.shows("step 92 ┈");
    screen.press(KeyCode::Esc);
    screen.shows("step 1 ┈");
}

#[test]
fn two_marks_give_what_each_site_gained_in_either_order() {
    let mut screen = Driver::new(REPLAY, script::leaking());
    screen.keys("m,,,,,,,,,,m");
    screen.shows("grew in steps 170-180");
    let row = screen.selected();
    assert_eq!(row.split_whitespace().skip(4).take(4).collect::<Vec<_>>(), ["+20", "MiB", "+30", "+50"], "{row}");
}

#[test]
fn enter_opens_the_rank_that_leaks() {
    let mut screen = Driver::new(Mode::Attached, script::ranks());
    screen.press(KeyCode::Enter);
    screen.shows("rank 2: LEAK");
    screen.keys("]");
    screen.shows("rank 3: HEALTHY");
}

#[test]
fn the_output_page_scrolls_back_and_stops_at_the_first_line() {
    let mut screen = Driver::new(Mode::Attached, script::leaking());
    (1..=30).for_each(|number| screen.output.push(Stream::Stdout, format!("line {number}.\n").as_bytes()));
    screen.keys("\t\t\t");
    screen.shows("line 30.");
    screen.hides("line 1.");
    screen.keys(&"k".repeat(50));
    screen.shows("line 1.");
    screen.keys("j");
    screen.hides("line 1.");
}
