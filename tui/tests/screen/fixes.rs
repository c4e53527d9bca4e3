//! Keys that change training: which commands they send, and what shows until training answers.

use crossterm::event::KeyCode;
use leaktop_protocol::command::FixKind::{self, Detach, NoGrad};
use leaktop_protocol::command::{Command, CommandId};
use leaktop_protocol::event::{Ending, Event, Sample, Tracing};
use leaktop_protocol::finding::{Finding, Status};
use leaktop_protocol::site::Place;
use leaktop_tui::Mode;

use crate::driver::{Driver, REPLAY};
use crate::script::{self, train, validate};

/// The viewer's command number `id`.
fn fix(id: CommandId, fix: FixKind, sites: Vec<Place>, on: bool) -> Command {
    Command::Fix { id, fix, sites, on, insist: false }
}

fn answer(screen: &mut Driver, id: CommandId) {
    script::diagnose(screen.run(), |diagnosis| diagnosis.answers = Some(id));
}

#[test]
fn a_fix_is_requested_until_training_confirms_it() {
    let mut screen = Driver::new(Mode::Demo, script::leaking());
    screen.shows("press d to try detach");
    assert_eq!(screen.keys("d"), [(0, fix(1, Detach, validate(), true))]);
    screen.shows("detach requested");
    script::switch_on(screen.run(), Detach, validate());
    answer(&mut screen, 1);
    screen.shows("detach ON");
    screen.hides("requested");
}

#[test]
fn the_same_key_switches_the_same_fix_off_when_another_site_has_become_the_fastest() {
    let mut screen = Driver::new(Mode::Demo, script::leaking());
    screen.keys("n");
    script::cure(screen.run(), NoGrad, 300);
    answer(&mut screen, 1);
    script::diagnose(screen.run(), |diagnosis| {
        let mut other = script::finding(Status::Suspected);
        (other.id, other.sites, other.members) = (2, train(), vec![1]);
        diagnosis.suspects.push(other);
    });
    assert_eq!(screen.keys("n"), [(0, fix(2, NoGrad, validate(), false))]);
    screen.shows("off requested");
}

#[test]
fn a_second_press_takes_back_a_request_that_is_still_on_its_way() {
    let mut screen = Driver::new(Mode::Demo, script::leaking());
    assert_eq!(screen.keys("dd"), [(0, fix(1, Detach, validate(), true)), (0, fix(2, Detach, validate(), false))]);
}

#[test]
fn a_request_is_settled_by_its_own_answer_whatever_training_made_of_it() {
    let mut screen = Driver::new(Mode::Demo, script::leaking());
    screen.keys("dd");
    script::switch_on(screen.run(), Detach, validate());
    answer(&mut screen, 1);
    screen.shows("detach off requested");
    answer(&mut screen, 2);
    screen.shows("detach ON");
    screen.hides("requested");
}

#[test]
fn a_key_pressed_before_the_first_step_waits_for_what_grows() {
    let mut screen = Driver::new(Mode::Demo, script::board(&[""]));
    assert_eq!(screen.keys("d"), []);
    screen.shows("detach requested");
    script::leak(screen.run(), 50);
    assert_eq!(screen.keys(""), [(0, fix(1, Detach, validate(), true))]);
}

#[test]
fn a_waiting_fix_is_dropped_when_the_run_proves_healthy() {
    let mut screen = Driver::new(Mode::Demo, script::board(&[""]));
    screen.keys("n");
    script::stay_healthy(screen.run(), 400);
    assert_eq!(screen.keys(""), []);
    screen.shows("nothing grows, so no_grad was not applied");
}

#[test]
fn a_refusal_gives_its_reason_and_the_user_can_insist() {
    let mut screen = Driver::new(Mode::Demo, script::leaking());
    assert_eq!(screen.keys("!"), []);
    assert_eq!(screen.keys("jn"), [(0, fix(1, NoGrad, train(), true))]);
    script::refuse(screen.run(), NoGrad, train());
    answer(&mut screen, 1);
    ["REFUSED", "press ! to insist", "break training"].into_iter().for_each(|text| screen.shows(text));
    assert_eq!(screen.keys("!"), [(0, Command::Fix { id: 2, fix: NoGrad, sites: train(), on: true, insist: true })]);
    screen.shows("no_grad requested");
    script::switch_on(screen.run(), NoGrad, train());
    screen.hides("REFUSED");
}

#[test]
fn a_warning_stays_until_it_is_dismissed_and_then_remains_in_the_diagnosis() {
    let mut screen = Driver::new(Mode::Demo, script::leaking());
    screen.run().apply(Event::Warning { text: "detach changed the gradients".into() });
    screen.keys("j");
    screen.shows("WARNING: detach changed the gradients");
    screen.press(KeyCode::Esc);
    screen.hides("changed the gradients");
    screen.press(KeyCode::Enter);
    screen.shows("changed the gradients");
}

#[test]
fn pausing_is_requested_then_confirmed_and_reaches_every_rank() {
    let mut screen = Driver::new(Mode::Attached, script::ranks());
    let to_all = |command: Command| (0..4).map(|rank| (rank, command.clone())).collect::<Vec<_>>();
    assert_eq!(screen.keys(" "), to_all(Command::Pause));
    screen.shows("pause requested");
    screen.board.runs.iter_mut().for_each(|run| run.apply(Event::Paused { paused: true }));
    screen.shows("PAUSED");
    assert_eq!(screen.keys("s"), to_all(Command::StepOnce));
    assert_eq!(screen.keys(" "), to_all(Command::Resume));
}

#[test]
fn a_fix_goes_to_the_ranks_that_have_the_finding() {
    let mut screen = Driver::new(Mode::Attached, script::ranks());
    script::leak(&mut screen.board.runs[3], 200);
    screen.shows("2 of 4 ranks: LEAK");
    assert_eq!(screen.keys("d"), [(2, 1), (3, 2)].map(|(rank, id)| (rank, fix(id, Detach, validate(), true))));
}

#[test]
fn a_lane_key_switches_the_lane_of_that_fix_and_never_the_unfixed_one() {
    let mut screen = Driver::new(Mode::Compare, script::lanes());
    assert_eq!(screen.keys("dn"), [(2, fix(1, Detach, validate(), false)), (1, fix(2, NoGrad, validate(), false))]);
}

#[test]
fn nothing_is_sent_to_a_recording_or_to_training_that_has_ended() {
    let mut replay = Driver::new(REPLAY, script::leaking());
    assert_eq!(replay.keys("nd s"), []);
    replay.shows("this is a recording");
    let mut killed = Driver::new(Mode::Attached, script::leaking());
    script::end(killed.run(), Ending::Killed, None);
    assert_eq!(killed.keys("nd s"), []);
    killed.shows("KILLED: after step 180");
}

#[test]
fn a_fix_that_worked_gets_its_credit_while_another_leak_grows() {
    let mut screen = Driver::new(Mode::Demo, script::leaking());
    script::cure(screen.run(), Detach, 300);
    script::diagnose(screen.run(), |diagnosis| {
        diagnosis.findings.push(Finding { id: 2, ..script::finding(Status::Growing) })
    });
    screen.shows("; 1 of 2 stopped");
}

#[test]
fn the_key_holds_tracing_on_also_while_steps_are_traced_anyway() {
    for tracing in [Tracing::Off, Tracing::Spot, Tracing::On, Tracing::Held] {
        let mut screen = Driver::new(Mode::Demo, script::board(&[""]));
        screen.run().apply(Event::Sample(Sample { tracing: Some(tracing), ..script::sample(1, 0) }));
        assert_eq!(screen.keys("t"), [(0, Command::Trace { on: tracing != Tracing::Held })], "{tracing:?}");
    }
}
