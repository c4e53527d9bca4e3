//! `replay`, and the promise that format 1 stays readable.

use std::fs;

use serde_json::Value;

use crate::support::{ROOT, Sandbox};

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
    let sandbox = Sandbox::new();
    for (recording, report) in [("run.jsonl", "run.json"), ("comparison.jsonl.gz", "comparison.json")] {
        let fixtures = format!("{ROOT}/tests/fixtures/format-1");
        sandbox.run(&format!("leaktop replay '{fixtures}/{recording}' --report r.json")).has_code(0);
        let old = serde_json::from_slice(&fs::read(format!("{fixtures}/{report}")).unwrap()).unwrap();
        assert_includes(&sandbox.json("r.json"), &old, report);
    }
}

#[test]
fn a_wrong_file_gets_its_own_message_and_a_damaged_line_its_number() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("cp '{ROOT}'/tests/fixtures/format-1/run.* .; touch empty; mkdir folder")).has_code(0);
    for (path, code, message) in [
        ("missing", 2, "missing cannot be read"),
        ("empty", 1, "empty is empty"),
        ("folder", 1, "no recording in it"),
        ("run.json", 1, "such as a report"),
        ("<(sed '1s/\"format\":1/\"format\":2/' run.jsonl)", 1, "format 2"),
        ("<(sed '20s/,/;/' run.jsonl)", 0, "line 20 is damaged"),
    ] {
        sandbox.run(&format!("leaktop replay {path}")).has_code(code).logs(message);
    }
}
