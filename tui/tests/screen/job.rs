//! The whole job, intended growth, and what stands beside a finding.

use insta::assert_snapshot;
use leaktop_protocol::command::Command;
use leaktop_protocol::event::{Ending, Event};
use leaktop_protocol::finding::{Edit, Finding, Kind, Note, NoteKind, Status, Verdict, Withdrawal};
use leaktop_protocol::job::{Job, Process, Role};
use leaktop_tui::Mode;
use leaktop_view::report::{self, html, words};
use leaktop_view::run::Run;

use crate::driver::Driver;
use crate::report::assert_has;
use crate::script::{self, MIB};

fn read_job(run: &mut Run, step: u64, workers: u32) {
    let worker = |pid| Process { pid, role: Role::Worker, bytes: (100 + step) * MIB };
    let main = Process { pid: 4242, role: Role::Main, bytes: 800 * MIB };
    let processes: Vec<_> = [main].into_iter().chain((1..=workers).map(worker)).collect();
    run.apply(Event::Job(Job { step, bytes: processes.iter().map(|process| process.bytes).sum(), processes }));
}

/// Every form in which a board is told.
#[track_caller]
fn assert_told(screen: &mut Driver, texts: &[&str]) {
    screen.keys("\t");
    for told in [screen.frame(120, 60).to_string(), words::report(&screen.board), html::page(&screen.board)] {
        assert_has(&told, texts);
    }
}

#[test]
fn workers_that_leak_are_charted_and_still_reported_once_they_have_gone() {
    let mut screen = Driver::new(Mode::Attached, script::board(&[""]));
    script::advance(screen.run(), 200, |_| 0);
    (1..=20).for_each(|reading| read_job(screen.run(), 10 * reading, 2));
    let leak = Finding {
        kind: Kind::HostGrowth,
        process: Role::Worker,
        fixes: Vec::new(),
        ..script::finding(Status::Growing)
    };
    script::diagnose(screen.run(), |diagnosis| (diagnosis.verdict, diagnosis.findings) = (Verdict::Leak, vec![leak]));
    assert_snapshot!("workers_80x24", screen.frame(80, 24));
    read_job(screen.run(), 200, 0);
    script::end(screen.run(), Ending::Finished, None);
    let sum = "main 800 MiB + 2 workers 600 MiB = 1.4 GiB";
    screen.shows(sum);
    [words::report(&screen.board), html::page(&screen.board)].iter().for_each(|told| assert_has(told, &[sum]));
    assert_told(&mut screen, &["host-growth in workers"]);
    assert_has(&report::json(&screen.board), &[r#""process": "worker""#, r#""role": "worker""#]);
}

#[test]
fn a_lone_process_has_no_chart_or_line_for_its_job() {
    let mut screen = Driver::new(Mode::Attached, script::leaking());
    read_job(screen.run(), 100, 0);
    screen.hides("job");
}

#[test]
fn growth_outside_the_allocator_gets_the_drivers_chart() {
    let mut screen = Driver::new(Mode::Attached, script::leaking());
    screen.hides("cuda:0 in all");
    script::diagnose(screen.run(), |diagnosis| diagnosis.findings[0].kind = Kind::DeviceGrowth);
    screen.shows("cuda:0 in all 1.9 GiB  +2 MiB/step");
}

#[test]
fn a_key_marks_growth_as_intended_and_unmarks_it() {
    let mut screen = Driver::new(Mode::Attached, script::leaking());
    assert_eq!(screen.keys("x"), [(0, Command::Ignore { id: 1, finding: 1, on: true })]);
    screen.shows("mark requested");
    script::diagnose(screen.run(), |diagnosis| {
        (diagnosis.verdict, diagnosis.answers) = (Verdict::Healthy, Some(1));
        diagnosis.ignored = std::mem::take(&mut diagnosis.findings);
    });
    screen.shows("HEALTHY, with intended growth");
    assert!(screen.selected().contains("validate train.rs:88  intended"));
    assert_eq!(screen.keys("x"), [(0, Command::Ignore { id: 2, finding: 1, on: false })]);
    assert_eq!(screen.keys("jx"), []);
    screen.shows("only a finding or a suspect");
    assert_told(&mut screen, &["ntended growth", "graph-retained at validate train.rs:88: +2 MiB"]);
}

#[test]
fn the_mark_goes_to_every_rank_that_has_the_finding() {
    let mut screen = Driver::new(Mode::Attached, script::ranks());
    script::leak(&mut screen.board.runs[3], 180);
    assert_eq!(screen.keys("x").into_iter().map(|(run, _)| run).collect::<Vec<_>>(), [2, 3]);
}

#[test]
fn the_edit_and_a_withdrawal_are_told_everywhere() {
    let mut screen = Driver::new(Mode::Attached, script::leaking());
    let (before, after) = ("outputs.push(y);".to_owned(), "outputs.push(y.detach());".to_owned());
    script::diagnose(screen.run(), |diagnosis| {
        let (finding, reason) = (diagnosis.findings[0].clone(), "its memory was given back".to_owned());
        diagnosis.withdrawn.push(Withdrawal { finding, step: 90, reason });
        diagnosis.findings[0].edit = Some(Edit { file: "src/train.rs".into(), line: 88, before, after });
    });
    ["train.rs:88 - outputs.push(y);", "            + outputs.push(y.detach());"]
        .iter()
        .for_each(|text| screen.shows(text));
    let withdrawn = "was withdrawn at step 90: its memory was given back";
    assert_told(&mut screen, &["- outputs.push(y);", "+ outputs.push(y.detach());", withdrawn]);
    assert_has(&report::json(&screen.board), &[r#""withdrawn_step": 90"#, r#""after": "outputs.push(y.detach());""#]);
}

#[test]
fn a_minor_note_stays_off_the_screen_and_what_is_not_seen_is_by_the_verdict() {
    let mut screen = Driver::new(Mode::Attached, script::board(&[""]));
    script::stay_healthy(screen.run(), 200);
    script::diagnose(screen.run(), |diagnosis| {
        diagnosis.notes[0].is_minor = true;
        diagnosis.notes.push(Note {
            kind: NoteKind::NotSeen,
            text: "The heap cannot be read.".into(),
            is_minor: false,
        });
    });
    ["HEALTHY, but not all is seen", "not-seen: The heap cannot be read."].iter().for_each(|text| screen.shows(text));
    screen.hides("held-over");
    assert_told(&mut screen, &["not-seen", "HEALTHY, but not all is seen"]);
}
