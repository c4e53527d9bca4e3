//! `replay` on files that it cannot read.

use crate::support::{ROOT, Sandbox};

#[test]
fn a_wrong_file_gets_its_own_message_and_a_damaged_line_its_number() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("cp '{ROOT}'/tests/fixtures/format-1/run.* .; touch empty; mkdir folder")).has_code(0);
    for (path, code, message) in [
        ("missing", 2, "missing cannot be read"),
        ("empty", 1, "empty is empty"),
        ("folder", 1, "no recording in it"),
        ("run.json", 1, "such as a report"),
        ("<(sed '1s/\"format\":1/\"format\":99/' run.jsonl)", 1, "format 99"),
        ("<(sed '20s/,/;/' run.jsonl)", 0, "line 20 is damaged"),
    ] {
        sandbox.run(&format!("leaktop replay {path}")).has_code(code).logs(message);
    }
}
