//! `Monitor` in a program of its own.

use std::fs;

use rustix::process::Signal;

use crate::support::{Sandbox, signal};

#[test]
fn the_examples_leak_where_they_say() {
    let sandbox = Sandbox::new();
    sandbox.run("minimal").has_code(0).logs("graph-chain").logs("total += &loss;");
    sandbox.run("LEAKTOP_FIX=no_grad:validate@100 scopes").has_code(0).logs("from step 100: stopped").prints("Leak");
}

#[test]
fn the_variables_do_what_the_options_do() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("r.jsonl"), "old").unwrap();
    sandbox.run("LEAKTOP_RECORD=r.jsonl subject").has_code(1).logs("LEAKTOP_OVERWRITE=1");
    let files = "LEAKTOP_RECORD=r.jsonl LEAKTOP_OVERWRITE=1 LEAKTOP_REPORT=r.json";
    sandbox.run(&format!("{files} LEAKTOP_FIX=no_grad:penalty@9,auto subject does=chdir")).has_code(0);
    let fixes = &sandbox.json("r.json")["fixes"];
    assert_eq!([&fixes[0]["outcome"], &fixes[1]["outcome"]], ["refused", "stopped"]);
    sandbox.assert_replays("r.jsonl", "r.json");
    sandbox.run("LEAKTOP_FIX=no_grad:penalty@9 LEAKTOP_INSIST=1 subject").has_code(0).logs("TRAINING HAS CHANGED");
}

#[test]
fn the_gate_fails_a_leaking_program_only_once_it_has_saved_its_work() {
    let sandbox = Sandbox::new();
    sandbox.run("LEAKTOP_FAIL_ON_LEAK=1 subject").has_code(3);
    assert!(sandbox.text("result").ends_with("Leak 150"));
    sandbox.run("LEAKTOP_FAIL_ON_LEAK=1 subject leak=no").has_code(0);
}

#[test]
fn a_program_that_never_calls_finish_still_gets_its_report() {
    for (does, code, ended) in [("panic", 101, "failed"), ("exit", 7, "finished"), ("error", 1, "finished")] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("LEAKTOP_REPORT=r.json subject does={does}")).has_code(code).logs("graph-retained");
        let report = sandbox.json("r.json");
        assert_eq!((&report["steps"], &report["ended"]), (&100.into(), &ended.into()), "{does}");
        assert_eq!(
            report["reason"].as_str().is_some_and(|reason| reason.starts_with("a panic at subject.rs:")),
            does == "panic"
        );
        assert!(!sandbox.text("r.json").contains("not a number"), "a panic's text may hold secrets");
    }
}

#[test]
fn forks_threads_and_a_second_monitor_change_no_count() {
    let sandbox = Sandbox::new();
    let counts = |line: &str, said: &str| {
        let run = sandbox.run(&format!("LEAKTOP_REPORT=r.json {line}")).has_code(0).prints(said);
        assert_eq!(run.stderr.matches("finished after").count(), 1);
        let report = sandbox.json("r.json");
        ["step", "tensors", "bytes", "nodes", "scalars"].map(|key| report["last"][key].clone())
    };
    let plain = counts("subject", "ready");
    let workers = "worker: code Some(0), signal None\nworker: code None, signal Some(15)";
    assert_eq!(counts("subject does=fork", workers), plain);
    assert_eq!(counts("leaktop run -- subject does=fork", workers), plain);
    assert_eq!(counts("subject does=threads", "ready"), plain);
    assert_eq!(counts("subject does=second", "already being watched"), plain);
}

#[test]
fn sigterm_completes_the_files_and_then_kills_the_program() {
    let sandbox = Sandbox::new();
    let mut running = sandbox.start("LEAKTOP_REPORT=r.json LEAKTOP_RECORD=r.jsonl subject until=never");
    signal(running.says("ready").pid(), Signal::TERM);
    running.finish().has_code(-15).logs("by SIGTERM");
    assert_eq!([&sandbox.json("r.json")["ended"], &sandbox.json("r.json")["verdict"]], ["stopped", "leak"]);
    sandbox.assert_replays("r.jsonl", "r.json");
}

#[test]
fn nohup_still_protects_the_program() {
    for line in ["nohup subject until=stop", "nohup leaktop run -- subject until=stop"] {
        let sandbox = Sandbox::new();
        let mut running = sandbox.start(&format!("LEAKTOP_RECORD=r.jsonl {line}"));
        signal(running.says("ready").pid(), Signal::HUP);
        let step = sandbox.sample("r.jsonl", |_| true)["step"].as_u64().unwrap();
        sandbox.sample("r.jsonl", |sample| sample["step"].as_u64() > Some(step.max(100) + 50));
        sandbox.touch("stop");
        running.finish().has_code(0).logs("finished after");
    }
}

#[test]
fn a_killed_program_leaves_a_recording_that_opens() {
    let sandbox = Sandbox::new();
    let mut running = sandbox.start("LEAKTOP_RECORD=r.jsonl subject until=never");
    sandbox.sample("r.jsonl", |sample| sample["step"] == 100);
    signal(running.pid(), Signal::KILL);
    running.finish().has_code(-9);
    sandbox.run("leaktop replay r.jsonl --fail-on-leak --report r.json").has_code(3);
    assert_eq!(sandbox.json("r.json")["ended"], "killed");
}
