//! A run's ending is the true one, whatever its process believed.

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Sandbox, signal};

fn endings(report: &Value) -> Vec<&Value> {
    report["processes"].as_array().unwrap().iter().map(|process| &process["ended"]).collect()
}

#[test]
fn a_rank_that_exits_with_an_error_has_failed() {
    let sandbox = Sandbox::new();
    let launcher = "sh -c 'RANK=0 subject; RANK=1 subject code=4; RANK=2 subject does=exit; true'";
    sandbox.run(&format!("leaktop run --record r.jsonl --report r.json -- {launcher}")).has_code(0);
    assert_eq!(endings(&sandbox.json("r.json")), ["finished", "failed", "failed"]);
    sandbox.assert_replays("r.jsonl", "r.json");
}

#[test]
fn a_rank_that_is_killed_for_its_peers_failure_was_stopped() {
    let sandbox = Sandbox::new();
    let wait_for = |text| format!("until grep -qs {text} r.jsonl; do sleep 0.05; done");
    let (started, failed) = (wait_for("sample"), wait_for("failed"));
    sandbox.script(
        "launcher",
        &format!("RANK=0 subject until=never &\n{started}; RANK=1 subject code=4\n{failed}; kill -9 $!; wait; exit 1"),
    );
    sandbox.run("leaktop run --record r.jsonl --report r.json -- ./launcher").has_code(1);
    let report = sandbox.json("r.json");
    assert_eq!(endings(&report), ["stopped", "failed"]);
    assert_eq!(report["ended"], "failed");
}

#[test]
fn a_program_that_exits_with_0_has_not_failed_though_a_block_of_it_may_have() {
    for (monitor, ended) in [("whole", "finished"), ("block", "failed")] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("leaktop run --report r.json -- subject does=panic catches={monitor}")).has_code(0);
        assert_eq!(sandbox.json("r.json")["ended"], ended);
    }
}

#[test]
fn a_stop_that_was_asked_for_is_no_failure_whatever_the_exit_code() {
    let sandbox = Sandbox::new();
    sandbox.script("job", "trap 'touch stop; wait; exit 1' INT TERM; setsid subject until=stop code=1 & wait");
    let mut running = sandbox.start("leaktop run --report r.json -- ./job");
    signal(running.says("ready").pid(), Signal::TERM);
    running.finish().has_code(1).logs("stopped after");
    assert_eq!(sandbox.json("r.json")["ended"], "stopped");

    let mut terminal = sandbox.terminal("rm stop; leaktop run -- ./job");
    assert_eq!(terminal.shows("LEAK").press("qs").prints("stopped after").finish(), "1");
}

#[test]
fn a_program_that_ignores_sigint_is_stopped_with_sigterm() {
    let sandbox = Sandbox::new();
    let mut terminal = sandbox.terminal(r#"leaktop run -- sh -c 'trap "" INT; exec subject until=never'"#);
    assert_eq!(terminal.shows("LEAK").press("qs").prints("by SIGTERM").finish(), "143");
}
