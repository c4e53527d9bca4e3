//! Under `run`, the answer survives the program, and the program survives the viewer.

use rustix::process::Signal;

use crate::support::{Sandbox, signal, wait_for_death};

#[test]
fn a_program_that_is_killed_or_crashes_leaves_its_diagnosis() {
    for (does, code, name) in [("kill", 137, "SIGKILL"), ("segfault", 139, "SIGSEGV")] {
        let sandbox = Sandbox::new();
        let line = format!("ulimit -c 0; leaktop run --record r.jsonl --report r.json -- subject does={does}");
        sandbox.run(&line).has_code(code).logs(name);
        let report = sandbox.json("r.json");
        assert_eq!([&report["ended"], &report["findings"][0]["kind"]], ["killed", "graph-retained"]);
        sandbox.assert_replays("r.jsonl", "r.json");
    }
}

#[test]
fn signals_pass_through_and_the_files_are_complete() {
    for (sent, code) in [(Signal::TERM, 143), (Signal::HUP, 129)] {
        let sandbox = Sandbox::new();
        let mut running = sandbox.start("leaktop run --record r.jsonl --report r.json -- subject until=never");
        signal(running.says("ready").pid(), sent);
        running.finish().has_code(code);
        assert_eq!([&sandbox.json("r.json")["ended"], &sandbox.json("r.json")["verdict"]], ["stopped", "leak"]);
        sandbox.assert_replays("r.jsonl", "r.json");
    }
}

#[test]
fn a_program_that_handles_a_schedulers_warning_gets_to() {
    let sandbox = Sandbox::new();
    let mut running =
        sandbox.start("leaktop run -- sh -c 'trap \"exit 9\" USR1; echo ready; while sleep 0.1; do :; done'");
    signal(running.says("ready").pid(), Signal::USR1);
    running.finish().has_code(9);
}

#[test]
fn training_goes_on_when_the_viewer_is_killed() {
    let sandbox = Sandbox::new();
    let mut running = sandbox.start("leaktop run -- subject until=stop");
    signal(running.says("ready").pid(), Signal::KILL);
    running.finish().has_code(-9);
    sandbox.touch("stop");
    assert!(sandbox.text("result").contains("Leak"));
}

#[test]
fn training_goes_on_when_the_logs_pipe_closes() {
    for command in ["leaktop run -- subject", "subject"] {
        let sandbox = Sandbox::new();
        let closes = "{ exec <&-; touch stop; }";
        let line = format!("LEAKTOP_REPORT=r.json {command} until=stop code=4 2>&1 >out | {closes}; exit $PIPESTATUS");
        sandbox.run(&line).has_code(4);
        assert_eq!(sandbox.json("r.json")["verdict"], "leak");
        assert!(sandbox.text("result").contains("Leak"));
    }
}

#[test]
fn a_stopped_viewer_costs_samples_but_never_holds_training() {
    let sandbox = Sandbox::new();
    let program = "sh -c 'kill -STOP $PPID; exec subject leak=no steps=12000 width=1'";
    let mut running = sandbox.start(&format!("leaktop run --report r.json -- {program}"));
    signal(running.says("loss ").pid(), Signal::CONT);
    running.finish().has_code(0).logs("samples dropped");
    let report = sandbox.json("r.json");
    assert!(report["dropped_samples"].as_u64() > Some(0));
    assert_eq!([&report["steps"], &report["last"]["step"]], [12_000, 12_000]);
}

#[test]
fn the_viewer_does_not_wait_for_what_the_program_leaves_behind() {
    let sandbox = Sandbox::new();
    let program = "sh -c 'subject until=stop > out & until grep -q ready out; do sleep 0.1; done'";
    let mut running = sandbox.start(&format!("leaktop run --record r.jsonl -- {program}"));
    running.finish().has_code(0);
    sandbox.touch("stop");
    wait_for_death(sandbox.pids("r.jsonl", 1)[0]);
    assert!(sandbox.text("result").contains("Leak"));
}
