//! `run`: the program keeps what is its own.

use std::fs;
use std::path::PathBuf;

use crate::support::{Sandbox, wait_for};

#[test]
fn arguments_input_output_and_exit_code_are_the_programs_own() {
    let sandbox = Sandbox::new();
    let program = r#"sh -c 'printf "[%s]" "$@"; cat; exit 42' sh --headless -- -m '' $'\xff'"#;
    let run = sandbox.run(&format!("printf input | leaktop run --report r.json -- {program}")).has_code(42);
    assert_eq!(run.stdout, b"[--headless][--][-m][][\xff]input");
    assert_eq!([&sandbox.json("r.json")["ended"], &sandbox.json("r.json")["verdict"]], ["failed", "too-early"]);
}

#[test]
fn a_script_or_module_gets_what_follows_it() {
    let sandbox = Sandbox::new();
    sandbox.script("python", r#"[ "$1" = -c ] || printf '[%s]' "$@""#);
    sandbox.touch("train.py");
    let run = |words: &str| sandbox.run(&format!("LEAKTOP_PYTHON=./python leaktop run {words}")).has_code(0).stdout;
    assert_eq!(run("--headless train.py --report x -- --help"), b"[train.py][--report][x][--][--help]");
    assert_eq!(run("train.py -- -h"), b"[train.py][--][-h]");
    assert_eq!(run("-m job.train -m 2"), b"[-m][job.train][-m][2]");
}

#[test]
fn watching_and_fixing_leave_the_output_as_it_was() {
    let sandbox = Sandbox::new();
    let alone = sandbox.run("subject does=bytes").has_code(0);
    let watched = sandbox.run("leaktop run --fix auto --record r.jsonl --report r.json -- subject does=bytes");
    assert_eq!(watched.has_code(0).logs("stopped").stdout, alone.stdout);
    assert!(sandbox.text("result").ends_with("Leak 150"));
    sandbox.assert_replays("r.jsonl", "r.json");
}

#[test]
fn the_gate_passes_only_what_it_has_seen_to_be_free_of_leaks() {
    let sandbox = Sandbox::new();
    sandbox.run("leaktop run --fail-on-leak -- subject code=5").has_code(3).logs("exited with code 5");
    sandbox.run("leaktop run --fail-on-leak -- subject leak=no code=5").has_code(5);
    sandbox.run("leaktop run --fail-on-leak -- subject leak=no").has_code(0).logs("HEALTHY");
    sandbox.run("leaktop run --fail-on-leak -- subject steps=0").has_code(4).logs("no training step was seen");
    sandbox.run("leaktop run --fail-on-leak -- true").has_code(4).logs("must start a leaktop::Monitor");
}

#[test]
fn growth_that_is_intended_passes_the_gate_and_is_still_shown() {
    for line in ["leaktop run --ignore other --ignore validate -- subject", "LEAKTOP_IGNORE='other, validate' subject"]
    {
        let sandbox = Sandbox::new();
        sandbox
            .run(&format!("LEAKTOP_FAIL_ON_LEAK=1 LEAKTOP_REPORT=r.json {line}"))
            .has_code(0)
            .logs("intended growth");
        assert_eq!(sandbox.json("r.json")["ignored"][0]["sites"][0]["scope"], "validate");
    }
}

#[test]
fn the_only_sockets_are_unix_ones() {
    let sandbox = Sandbox::new();
    let running = sandbox.start("leaktop run --record r.jsonl -- subject until=never");
    for pid in [running.pid(), sandbox.pids("r.jsonl", 1)[0]] {
        let files =
            fs::read_dir(format!("/proc/{pid}/fd")).unwrap().filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
        let inode = |file: PathBuf| Some(file.to_str()?.strip_prefix("socket:[")?.trim_end_matches(']').to_owned());
        let sockets: Vec<_> = files.filter_map(inode).collect();
        // The table is not read at one instant, so it can miss a line while other tests open and close sockets.
        let is_unix = |socket: &String| {
            fs::read_to_string("/proc/net/unix").unwrap().split_whitespace().any(|word| word == socket)
        };
        wait_for(|| sockets.iter().all(is_unix).then_some(()), || format!("not all of {sockets:?} are Unix sockets"));
        assert!(!sockets.is_empty());
    }
}

#[test]
fn the_socket_is_private_and_is_removed() {
    let sandbox = Sandbox::new();
    let look = r#"sh -c 'test -S "$LEAKTOP_SOCKET" && stat -c "%a %n" "${LEAKTOP_SOCKET%/*}"'"#;
    let seen = String::from_utf8(sandbox.run(&format!("leaktop run -- {look}")).has_code(0).stdout).unwrap();
    assert!(!fs::exists(seen.trim().strip_prefix("700 ").unwrap()).unwrap());
    let deep = "d".repeat(120);
    sandbox.run(&format!("mkdir {deep}; TMPDIR=$PWD/{deep} leaktop run -- subject")).has_code(0).logs("LEAK");
}
