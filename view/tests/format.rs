//! The promise that format 1 stays readable, and that the manual has every key of its reports.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::Path;

use leaktop_view::board::Board;
use leaktop_view::recording::Replay;
use leaktop_view::report;
use serde_json::{Value, json};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures");
const RECORDINGS_AND_REPORTS: [(&str, &str); 4] = [
    ("format-1/run.jsonl", "format-1/run.json"),
    ("format-1/comparison.jsonl.gz", "format-1/comparison.json"),
    ("format-1-python/workers.jsonl.gz", "format-1-python/workers.json"),
    ("format-1-python/light.jsonl.gz", "format-1-python/light.json"),
];

fn board_of(recording: &str) -> Board {
    let mut board = Board::recorded(String::new());
    Replay::open(&Path::new(FIXTURES).join(recording)).unwrap().finish(&mut board).unwrap();
    board
}

fn report_on(recording: &str) -> Value {
    serde_json::from_str(&report::json(&board_of(recording))).unwrap()
}

/// Later releases may add keys, but every key of format 1 keeps its value. Only prose may be reworded.
#[track_caller]
fn assert_includes(new: &Value, old: &Value, at: &str) {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().for_each(|(key, old)| assert_includes(&new[key], old, key))
        }
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            new.iter().zip(old).for_each(|(new, old)| assert_includes(new, old, at));
        }
        _ if ["recommendation", "training", "result"].contains(&at) => assert!(new.is_string(), "at {at}"),
        _ => assert_eq!(new, old, "at {at}"),
    }
}

#[test]
fn recordings_of_format_1_give_their_reports_of_format_1() {
    for (recording, report) in RECORDINGS_AND_REPORTS {
        let old = serde_json::from_slice(&fs::read(Path::new(FIXTURES).join(report)).unwrap()).unwrap();
        assert_includes(&report_on(recording), &old, report);
    }
}

#[test]
fn a_recorded_job_opens_with_its_peak_and_its_workers() {
    let board = board_of("format-1-python/workers.jsonl.gz");
    let run = &board.runs[0];
    assert!(board.warnings.is_empty(), "{:?}", board.warnings);
    assert_eq!(run.peak.as_ref().map(|peak| (peak.bytes, peak.step)), Some((62_768, 2)));
    let roles = run.largest_job.as_ref().unwrap().processes.iter().map(|process| process.role.to_string());
    assert_eq!(Vec::from_iter(roles), ["main", "worker", "worker"]);
}

#[test]
fn a_light_recording_opens_with_its_gaps() {
    let board = board_of("format-1-python/light.jsonl.gz");
    let run = &board.runs[0];
    assert!(board.warnings.is_empty(), "{:?}", board.warnings);
    let counted = (1..=240).filter(|&step| run.sample_at(step).unwrap().is_counted());
    assert_eq!(Vec::from_iter(counted), Vec::from_iter((1..=12).chain([211])));
}

/// The report of a run that has all that the fixtures are too old for.
fn report_with_later_keys() -> Value {
    let mut board = Board::live(String::new());
    let run = board.add_run(String::new());
    for event in [
        json!({"event": "peak", "site": {}, "sites": [{}], "modules": [{}], "tensors": [{}]}),
        json!({"event": "job", "processes": [{}]}),
        json!({"event": "sample", "step": 1, "devices": [{"peak": 1, "room": 1, "pinned": 1, "shared": 1}]}),
        json!({"event": "diagnosis", "ignored": [{"edit": {}}], "withdrawn": [{}], "notes": [{}]}),
        json!({"event": "end", "ended": "out-of-memory", "oom": {}}),
    ] {
        board.runs[run].apply(serde_json::from_value(event).unwrap());
    }
    serde_json::from_str(&report::json(&board)).unwrap()
}

#[test]
fn what_an_old_recording_does_not_say_is_null() {
    let report = report_on("format-1/run.jsonl");
    assert_eq!(["peak", "oom", "job"].map(|key| report.get(key)), [Some(&Value::Null); 3]);
}

#[test]
fn every_key_of_the_json_reports_is_in_the_manual() {
    fn check(value: &Value) {
        value.as_array().into_iter().flatten().for_each(check);
        for (key, inner) in value.as_object().into_iter().flatten() {
            assert!(include_str!("../../docs/formats.md").contains(&format!("`{key}`")), "{key} is not in the manual");
            // The names of scalars are the user's.
            if key != "scalars" {
                check(inner);
            }
        }
    }
    RECORDINGS_AND_REPORTS.iter().for_each(|(recording, _)| check(&report_on(recording)));
    check(&report_with_later_keys());
}
