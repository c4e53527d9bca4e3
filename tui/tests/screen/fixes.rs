//! Keys that change training: which commands they send, and what shows until training answers.

use crossterm::event::KeyCode;
use leaktop_protocol::command::Command;
use leaktop_protocol::command::FixKind::{self, Detach, NoGrad};
use leaktop_protocol::event::{Ending, Event};
use leaktop_protocol::finding::{Finding, Status};
use leaktop_protocol::site::Place;
use leaktop_tui::Mode;

use crate::desk::{Desk, REPLAY};
use crate::script::{self, train, validate};

fn switch(fix: FixKind, sites: Vec<Place>, on: bool) -> Command {
    Command::Fix { id: 0, fix, sites, on, insist: false }
}

#[test]
fn a_fix_is_requested_until_training_confirms_it() {
    let mut desk = Desk::new(Mode::Demo, script::leaking());
    desk.shows("press d to try detach");
    assert_eq!(desk.keys("d"), [(0, switch(Detach, validate(), true))]);
    desk.shows("detach requested");
    script::switch_on(desk.run(), Detach, validate());
    desk.shows("detach ON");
    desk.hides("requested");
}

#[test]
fn the_same_key_switches_the_same_fix_off_when_another_site_has_become_the_fastest() {
    let mut desk = Desk::new(Mode::Demo, script::leaking());
    desk.keys("n");
    script::cure(desk.run(), NoGrad, 300);
    script::diagnose(desk.run(), |diagnosis| {
        let mut other = script::finding(Status::Suspected);
        (other.id, other.sites, other.members) = (2, train(), vec![1]);
        diagnosis.suspects.push(other);
    });
    assert_eq!(desk.keys("n"), [(0, switch(NoGrad, validate(), false))]);
    desk.shows("off requested");
}

#[test]
fn a_second_press_takes_back_a_request_that_is_still_on_its_way() {
    let mut desk = Desk::new(Mode::Demo, script::leaking());
    assert_eq!(desk.keys("dd"), [(0, switch(Detach, validate(), true)), (0, switch(Detach, validate(), false))]);
}

#[test]
fn a_key_pressed_before_the_first_step_waits_for_what_grows() {
    let mut desk = Desk::new(Mode::Demo, script::board(&[""]));
    assert_eq!(desk.keys("d"), []);
    desk.shows("detach requested");
    script::leak(desk.run(), 50);
    assert_eq!(desk.keys(""), [(0, switch(Detach, validate(), true))]);
}

#[test]
fn a_waiting_fix_is_dropped_when_the_run_proves_healthy() {
    let mut desk = Desk::new(Mode::Demo, script::board(&[""]));
    desk.keys("n");
    script::stay_healthy(desk.run(), 400);
    assert_eq!(desk.keys(""), []);
    desk.shows("nothing grows, so no_grad was not applied");
}

#[test]
fn a_refusal_gives_its_reason_and_the_user_can_insist() {
    let mut desk = Desk::new(Mode::Demo, script::leaking());
    assert_eq!(desk.keys("!"), []);
    assert_eq!(desk.keys("jn"), [(0, switch(NoGrad, train(), true))]);
    script::refuse(desk.run(), NoGrad, train());
    ["REFUSED", "press ! to insist", "break training"].into_iter().for_each(|text| desk.shows(text));
    assert_eq!(desk.keys("!"), [(0, Command::Fix { id: 0, fix: NoGrad, sites: train(), on: true, insist: true })]);
    desk.shows("no_grad requested");
    script::switch_on(desk.run(), NoGrad, train());
    desk.hides("REFUSED");
}

#[test]
fn a_warning_stays_until_it_is_dismissed_and_then_remains_in_the_diagnosis() {
    let mut desk = Desk::new(Mode::Demo, script::leaking());
    desk.run().apply(Event::Warning { text: "detach changed the gradients".into() });
    desk.keys("j");
    desk.shows("WARNING: detach changed the gradients");
    desk.press(KeyCode::Esc);
    desk.hides("changed the gradients");
    desk.press(KeyCode::Enter);
    desk.shows("changed the gradients");
}

#[test]
fn pausing_is_requested_then_confirmed_and_reaches_every_rank() {
    let mut desk = Desk::new(Mode::Attached, script::ranks());
    let to_all = |command: Command| (0..4).map(|rank| (rank, command.clone())).collect::<Vec<_>>();
    assert_eq!(desk.keys(" "), to_all(Command::Pause));
    desk.shows("pause requested");
    desk.board.runs.iter_mut().for_each(|run| run.apply(Event::Paused { paused: true }));
    desk.shows("PAUSED");
    assert_eq!(desk.keys("s"), to_all(Command::StepOnce));
    assert_eq!(desk.keys(" "), to_all(Command::Resume));
}

#[test]
fn a_fix_goes_to_the_ranks_that_have_the_finding() {
    let mut desk = Desk::new(Mode::Attached, script::ranks());
    script::leak(&mut desk.board.runs[3], 200);
    desk.shows("2 of 4 ranks: LEAK");
    assert_eq!(desk.keys("d"), [2, 3].map(|rank| (rank, switch(Detach, validate(), true))));
}

#[test]
fn a_lane_key_switches_the_lane_of_that_fix_and_never_the_unfixed_one() {
    let mut desk = Desk::new(Mode::Compare, script::lanes());
    assert_eq!(desk.keys("dn"), [(2, switch(Detach, validate(), false)), (1, switch(NoGrad, validate(), false))]);
}

#[test]
fn nothing_is_sent_to_a_recording_or_to_training_that_has_ended() {
    let mut replay = Desk::new(REPLAY, script::leaking());
    assert_eq!(replay.keys("nd s"), []);
    replay.shows("this is a recording");
    let mut killed = Desk::new(Mode::Attached, script::leaking());
    script::end(killed.run(), Ending::Killed, None);
    assert_eq!(killed.keys("nd s"), []);
    killed.shows("KILLED: after step 180");
}

#[test]
fn a_fix_that_worked_gets_its_credit_while_another_leak_grows() {
    let mut desk = Desk::new(Mode::Demo, script::leaking());
    script::cure(desk.run(), Detach, 300);
    script::diagnose(desk.run(), |diagnosis| {
        diagnosis.findings.push(Finding { id: 2, ..script::finding(Status::Growing) })
    });
    desk.shows("; 1 of 2 stopped");
}
