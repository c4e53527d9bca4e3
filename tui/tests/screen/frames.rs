//! Snapshots of whole frames. They have no colours, so what they show does not rely on any.

use std::time::Duration;

use crossterm::event::KeyCode;
use insta::assert_snapshot;
use leaktop_protocol::command::FixKind;
use leaktop_protocol::event::{Ending, Event, Sample};
use leaktop_tui::{Mode, Stream};
use leaktop_view::board::Board;
use ratatui::buffer::Cell;
use ratatui::style::{Color, Modifier};

use crate::driver::{Driver, REPLAY};
use crate::script::{self, MIB};

fn cured() -> Driver {
    let mut screen = Driver::new(Mode::Attached, script::leaking());
    script::cure(screen.run(), FixKind::Detach, 300);
    screen.output.push(Stream::Stderr, b"epoch 1 done\n\r 10%|#    |\r 60%|###  |");
    screen
}

#[test]
fn a_leak() {
    let mut screen = Driver::new(Mode::Demo, script::leaking());
    assert_snapshot!("leak_80x24", screen.frame(80, 24));
    assert_snapshot!("leak_50x14", screen.frame(50, 14));
    assert!(
        screen.frame(80, 24).buffer().content.iter().all(|cell| (cell.fg, cell.bg) == (Color::Reset, Color::Reset))
    );
    let frame = screen.in_colour().frame(80, 24);
    let verdict = &frame.buffer()[(1, 0)];
    assert_eq!((verdict.fg, verdict.modifier), (Color::Indexed(167), Modifier::BOLD | Modifier::REVERSED));
    // The leak's layer and the chart of its nodes have the verdict's colour.
    let has_it = |columns: std::ops::Range<u16>| {
        (5..10).any(|y| {
            columns.clone().any(|x| frame.buffer()[(x, y)].fg == verdict.fg && frame.buffer()[(x, y)].symbol() == "█")
        })
    };
    assert!(has_it(9..50) && has_it(60..80));
}

#[test]
fn a_leak_that_a_fix_has_stopped() {
    let mut screen = cured();
    assert_snapshot!("cured_80x24", screen.frame(80, 24));
    assert_snapshot!("cured_130x40", screen.frame(130, 40));
    screen.press(KeyCode::Enter);
    assert_snapshot!("diagnosis_80x24", screen.frame(80, 24));
    screen.keys("?");
    assert_snapshot!("help_80x24", screen.frame(80, 24));
}

#[test]
fn a_healthy_sawtooth() {
    let mut screen = Driver::new(Mode::Demo, script::board(&[""]));
    script::stay_healthy(screen.run(), 400);
    assert_snapshot!("healthy_80x24", screen.frame(80, 24));
}

#[test]
fn a_device_that_ran_out_of_memory() {
    let mut screen = Driver::new(Mode::Attached, script::leaking());
    let reason = "cuda:0 ran out of memory in step 181. The cause is a leak: graph-retained at validate train.rs:88 \
        had piled up about 360 MiB. 1.5 GiB was held from earlier steps, this step had added 20 MiB, and 30 MiB was \
        reserved but unusable.";
    script::end(screen.run(), Ending::OutOfMemory, Some(reason));
    assert_snapshot!("out_of_memory_80x24", screen.frame(80, 24));
}

#[test]
fn lanes_side_by_side() {
    let mut screen = Driver::new(Mode::Compare, script::lanes());
    assert_snapshot!("lanes_80x24", screen.frame(80, 24));
    assert_snapshot!("lanes_130x40", screen.frame(130, 40));
}

#[test]
fn a_rank_that_leaks_alone() {
    assert_snapshot!("ranks_80x24", Driver::new(Mode::Attached, script::ranks()).frame(80, 24));
}

#[test]
fn two_marks_in_a_replay() {
    let mut screen = Driver::new(REPLAY, cured().board);
    screen.keys("gllllmllllllllllllllllm");
    assert_snapshot!("marks_80x24", screen.frame(80, 24));
}

#[test]
fn a_slow_first_step_shows_the_program_and_its_output() {
    Driver::new(Mode::Attached, Board::live("train.py".into())).shows("Waiting for the first step");
    let mut screen = Driver::new(Mode::Attached, script::board(&[""]));
    screen.output.push(Stream::Stdout, b"downloading the data\n");
    screen.shows("classifier (pid 4242, libtorch 2.15.0)");
    screen.shows("downloading the data");
    screen.now += Duration::from_secs(40);
    screen.shows("no step for 40 s");
    script::end(screen.run(), Ending::Failed, Some("FileNotFoundError: data.csv"));
    screen.shows("FAILED: FileNotFoundError: data.csv");
    screen.hides("Waiting");
}

#[test]
fn a_slow_leak_on_a_large_base_fills_its_chart() {
    let mut screen = Driver::new(Mode::Demo, script::board(&[""]));
    for step in 1..=300 {
        let mut sample = script::sample(step, 0);
        sample.devices[0].tensor_bytes = 20_000 * MIB + 64 * step;
        screen.run().apply(Event::Sample(sample));
    }
    screen.shows("19.5 GiB  +64 B/step");
    screen.shows("+18.7KiB");
}

#[test]
fn dropped_samples_are_counted_and_unknown_is_not_zero() {
    let mut screen = Driver::new(Mode::Demo, script::leaking());
    let mut sample = Sample { dropped: 1_200, rss: None, ..script::sample(1_381, 1_381) };
    sample.devices[0].used = None;
    screen.run().apply(Event::Sample(sample));
    ["1,200 samples dropped", "other unknown", "RSS unknown"].into_iter().for_each(|text| screen.shows(text));
}

#[test]
fn every_page_draws_at_every_size_with_the_verdict_first() {
    let sides = [0, 1, 2, 3, 5, 9, 10, 11, 17, 33, 125];
    let timeline = || Driver::new(REPLAY, crate::timeline::healthy());
    for mut screen in [
        cured(),
        timeline(),
        timeline().in_colour(),
        Driver::new(Mode::Compare, script::lanes()),
        Driver::new(REPLAY, script::ranks()),
    ] {
        for keys in ["", "\t", "\t", "\t", "\t", "\t", "\t", "?", "?hm+h"] {
            screen.keys(keys);
            for (width, height) in sides.into_iter().flat_map(|width| sides.map(|height| (width, height % 85))) {
                let frame = screen.frame(width, height);
                if width > 0 && height > 0 && keys != "?" {
                    assert!(frame.buffer()[(0, 0)].modifier.contains(Modifier::REVERSED) || width == 1, "{frame}");
                }
            }
        }
    }
}

#[test]
fn the_manual_shows_a_true_frame_and_every_key_of_the_help() {
    let manual = include_str!("../../../docs/screen.md");
    let mut screen = cured();
    for line in screen.text().lines() {
        assert!(manual.contains(line.trim_matches('"').trim_end()), "the manual lacks {line}");
    }
    let mut screen = screen.in_colour();
    screen.keys("?");
    let help = screen.frame(80, 24);
    let is_key = |cell: &&Cell| cell.fg == Color::Indexed(32) && cell.modifier.contains(Modifier::BOLD);
    let rows = help.buffer().content.chunks(80).take(23);
    let keys =
        rows.map(|row| row.iter().skip(1).filter(is_key).map(Cell::symbol).collect::<String>().trim().to_owned());
    let in_help: Vec<_> = keys.filter(|key| !key.is_empty()).collect();
    let in_manual: Vec<_> = manual.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
    assert_eq!(in_help, in_manual);
}
