//! Recordings as they are written, and as they arrive.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use leaktop_protocol::codec::{Entry, Header, MAX_LINE_BYTES, Reader};
use leaktop_protocol::event::{DeviceSample, End, Ending, Event, Sample, SiteCounts, Start};
use leaktop_protocol::finding::{Diagnosis, Finding, Growth};
use leaktop_protocol::job::{Job, Process};
use leaktop_protocol::peak::{ModuleBytes, Peak, PlaceBytes, Progress};
use leaktop_protocol::site::{Line, MAX_SITES, Place, Site};
use leaktop_view::board::Board;
use leaktop_view::recording::{Recorder, Replay};
use leaktop_view::report::{self, html};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::Value;

const CLEAN: &str = include_str!("../../tests/fixtures/format-1/run.jsonl");

fn open(bytes: impl AsRef<[u8]>) -> Result<Board, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    let mut board = Board::recorded(String::new());
    Replay::open(file.path()).unwrap().finish(&mut board).map_err(|error| error.to_string())?;
    Ok(board)
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn with_line(number: usize, line: &str) -> String {
    let mut lines: Vec<_> = CLEAN.lines().collect();
    lines.insert(number - 1, line);
    lines.join("\n")
}

#[test]
fn files_as_people_send_them_give_the_report_of_the_clean_file() {
    let rewritten = CLEAN.lines().map(|line| {
        let mut value: Value = serde_json::from_str(line).unwrap();
        value["added"] = "by a later release".into();
        format!("  {value}\n")
    });
    let (packed, (head, tail)) = (gzip(CLEAN), CLEAN.split_at(CLEAN.len() / 2));
    let expected = report::json(&open(CLEAN).unwrap());
    let utf16 = |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{CLEAN}").encode_utf16().flat_map(bytes).collect();
    for (name, bytes) in [
        ("CRLF", CLEAN.replace('\n', "\r\n").into_bytes()),
        ("byte-order mark", format!("\u{feff}{CLEAN}").into()),
        ("UTF-16, as PowerShell writes it", utf16(u16::to_le_bytes)),
        ("UTF-16, big end first", utf16(u16::to_be_bytes)),
        ("blank lines", format!("\n \n{}", CLEAN.replace('\n', "\n\r\n")).into()),
        ("no last line end", CLEAN.trim_end().into()),
        ("a torn line added", format!("{CLEAN}{{\"run\":0,\"event\":\"sam").into()),
        ("the last line torn", CLEAN[..CLEAN.len() - 8].into()),
        ("keys sorted and added", rewritten.collect::<String>().into()),
        ("an unknown event", with_line(9, r#"{"run":7,"event":"weather","step":"fine"}"#).into()),
        ("gzip", packed.clone()),
        ("gzip cut short", packed[..packed.len() - 6].into()),
        ("gzip in two parts", [gzip(head), gzip(tail)].concat()),
        ("all at once", gzip(&format!("\u{feff}{}{{\"r", CLEAN.replace('\n', "\r\n\r\n")))),
    ] {
        let board = open(bytes).unwrap();
        assert_eq!((report::json(&board), board.warnings), (expected.clone(), Vec::new()), "{name}");
    }
}

#[test]
fn damaged_lines_are_skipped_and_named_up_to_a_point() {
    for damage in ["{\"run\":0,\"event\":\"sam", "\0\0\0", "[\"end\"]", r#"{"event":"sample","step":"x"}"#] {
        let board = open(with_line(30, damage)).unwrap();
        assert_eq!(report::json(&board), report::json(&open(CLEAN).unwrap()));
        assert!(matches!(&board.warnings[..], [only] if only.contains("line 30 is damaged")), "{damage}");
    }
    let warnings = open(with_line(30, &"x\n".repeat(1_000))).unwrap().warnings;
    assert!(warnings.len() == 11 && warnings[10].contains("990 more"), "{warnings:?}");
}

#[test]
fn what_cannot_be_read_gets_its_own_message() {
    let runs: String = (0..5_000).map(|run| format!("{{\"run\":{run},\"event\":\"start\"}}\n")).collect();
    for (bytes, message) in [
        (Vec::new(), "is empty"),
        ("\u{feff}\r\n\n".into(), "is empty"),
        (gzip(""), "is empty"),
        (r#"{"format":1,"traceEvents":[]}"#.into(), "some other JSON"),
        ("step,loss\n1,0.5\n".into(), "not JSON Lines"),
        (CLEAN.split_once('\n').unwrap().1.into(), "header, is missing"),
        (r#"{"leaktop":"9.0.0","format":3,"title":7}"#.into(), "format 3 (leaktop 9.0.0), newer than the format 2"),
        (CLEAN.replacen(":1,", ":\"1\",", 1).into(), "not a whole number"),
        (CLEAN.repeat(2).into(), "second recording"),
        (with_line(5, &"x".repeat(MAX_LINE_BYTES + 1)).into(), "limit of 16 MiB, line 5"),
        (with_line(5, &format!(r#"{{"event":"site","id":{MAX_SITES}}}"#)).into(), "limit of 100,000, at line 5"),
        (with_line(5, &runs).into(), "limit of 4,096"),
    ] {
        let error = open(bytes).err().unwrap_or_default();
        assert!(error.contains(message), "no {message:?} in {error:?}");
    }
}

#[test]
fn following_a_file_that_grows_in_any_pieces_gives_the_same_report() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    let (mut replay, mut board) = (Replay::open(file.path()).unwrap(), Board::recorded(String::new()));
    for piece in CLEAN.as_bytes().chunks(97) {
        replay.follow(&mut board).unwrap();
        assert!(!replay.is_complete());
        file.write_all(piece).unwrap();
    }
    assert!(replay.follow(&mut board).unwrap() && replay.is_complete());
    assert_eq!((report::json(&board), board.warnings), (report::json(&open(CLEAN).unwrap()), Vec::new()));
}

fn finite() -> impl Strategy<Value = f64> {
    prop::num::f64::NORMAL | prop::num::f64::SUBNORMAL | prop::num::f64::ZERO | prop::num::f64::NEGATIVE
}

fn event() -> impl Strategy<Value = Event> {
    let text = || prop::collection::vec(any::<char>(), 0..8).prop_map(String::from_iter);
    let site = || 0..MAX_SITES as u32;
    let scalars = prop::collection::btree_map(text(), prop::option::of(finite()), 0..3);
    let sample = (1..u64::MAX, finite(), any::<(u64, Option<u64>)>(), scalars, text(), site());
    prop_oneof![
        (text(), any::<Option<u32>>()).prop_map(|(program, rank)| Event::Start(Start {
            program,
            rank,
            ..Start::default()
        })),
        (site(), text(), any::<u32>()).prop_map(|(id, file, line)| {
            Event::Site(Site { id, scopes: vec![file.clone()], stack: vec![Line { file, line }], ..Site::default() })
        }),
        sample.prop_map(|(step, ms, (bytes, rss), scalars, name, site)| {
            let devices = vec![DeviceSample { name, used: rss, ..DeviceSample::default() }];
            let sites = vec![SiteCounts { site, bytes, ..SiteCounts::default() }];
            Event::Sample(Sample { step, ms, bytes, rss, scalars, devices, sites, ..Sample::default() })
        }),
        (text(), finite()).prop_map(|(explanation, bytes)| {
            let (sites, growth_per_step) = (vec![Place::parse(&explanation)], Growth { bytes, ..Growth::default() });
            let findings = vec![Finding { explanation, sites, growth_per_step, ..Finding::default() }];
            Event::Diagnosis(Box::new(Diagnosis { findings, ..Diagnosis::default() }))
        }),
        (text(), any::<u64>()).prop_map(|(name, bytes)| {
            let sites = vec![PlaceBytes { place: Place::parse(&name), bytes, ..PlaceBytes::default() }];
            let modules = vec![ModuleBytes { name, bytes, activations: bytes / 2 }];
            Event::Peak(Box::new(Peak { bytes: bytes / 3, sites, modules, ..Peak::default() }))
        }),
        (any::<(u64, u64)>(), finite()).prop_map(|((step, bytes), seconds)| Event::Progress(Progress {
            step,
            bytes,
            seconds,
            ..Progress::default()
        })),
        any::<(u64, u64)>().prop_map(|(step, bytes)| {
            Event::Job(Job { step, bytes, processes: vec![Process { bytes, ..Process::default() }; 2] })
        }),
        text().prop_map(|text| Event::Warning { text }),
        prop::option::of(text()).prop_map(|reason| Event::End(End::new(Ending::OutOfMemory, reason))),
    ]
}

fn render(board: &Board) {
    serde_json::from_str::<Value>(&report::json(board)).unwrap();
    assert!(!report::words::report(board).contains(|c: char| c.is_control() && c != '\n'));
    assert!(html::page(board).contains("</html>"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(4), cases: 96, failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn what_is_written_reads_back_the_same(events in prop::collection::vec((0..3_usize, event()), 0..20)) {
        let (file, header) = (tempfile::NamedTempFile::new().unwrap(), Header::new("a\n\"job\"".into(), Vec::new()));
        let mut recorder = Recorder::create(file.path(), header.clone(), false).unwrap();
        events.iter().for_each(|(run, event)| recorder.write(*run, event));
        recorder.close();
        let bytes = fs::read(&file).unwrap();
        let mut reader = Reader::new(bytes.as_slice());
        let read: Vec<_> = std::iter::from_fn(|| reader.next_entry().unwrap()).collect();
        let events = events.into_iter().map(|(run, event)| Entry::Event(run, event));
        prop_assert_eq!(read, [Entry::Header(header)].into_iter().chain(events).chain([Entry::Closed]).collect::<Vec<_>>());
        render(&open(bytes).unwrap());
    }

    #[test]
    fn no_mangled_file_panics(
        cuts in prop::collection::vec((any::<Index>(), 0..40_usize, prop::collection::vec(any::<u8>(), 0..4)), 0..4),
        numbers in prop::collection::vec((any::<Index>(), 0..4_usize), 0..60),
        is_packed: bool,
        has_lanes: bool,
    ) {
        let lanes = r#""lanes":[{"name":"none"},{"name":"detach"}],"title""#;
        let mut text = if has_lanes { CLEAN.replacen("\"title\"", lanes, 1) } else { CLEAN.to_owned() };
        for (at, number) in numbers {
            let is_digit = |c: char| c.is_ascii_digit();
            let starts: Vec<_> = text.match_indices("\":").map(|(at, _)| at + 2).filter(|&at| text[at..].starts_with(is_digit)).collect();
            let start = *at.get(&starts[1..]);
            let length = text[start..].find([',', '}']).unwrap();
            text.replace_range(start..start + length, ["0", "1", "18446744073709551615", "-1e308"][number]);
        }
        let mut bytes = if is_packed { gzip(&text) } else { text.into_bytes() };
        for (at, length, junk) in cuts {
            let start = at.index(bytes.len());
            bytes.splice(start..bytes.len().min(start + length), junk);
        }
        open(bytes).iter().for_each(render);
    }
}
