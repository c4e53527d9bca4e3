//! `compare`, headless.

use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Sandbox, signal, wait_for, wait_for_death};

fn column(report: &Value, key: &str) -> Value {
    report["lanes"].as_array().unwrap().iter().map(|lane| lane[key].clone()).collect()
}

fn compare(sandbox: &Sandbox, words: &str) -> Value {
    sandbox.run(&format!("leaktop compare --report r.json {words}")).has_code(0).logs("recommendation");
    sandbox.json("r.json")
}

#[test]
fn both_fixes_stop_a_chain_and_train_the_same() {
    let sandbox = Sandbox::new();
    let report = compare(&sandbox, "loss-sum --steps 100 --seed 3 --record r.jsonl");
    assert_eq!(column(&report, "fix"), json!(["none", "no_grad", "detach"]));
    assert_eq!(column(&report, "same_training"), json!([true, true, true]));
    let growth = column(&report, "growth_per_step");
    assert!(growth[0]["nodes"].as_f64() > Some(1.0) && growth[1]["nodes"] == 0.0 && growth[2]["nodes"] == 0.0);
    assert_eq!(report["best"], report["lanes"][0]["findings"][0]["fixes"][0]);
    assert!(report["recommendation"].as_str().unwrap().contains("loss_sum.rs"));
    sandbox.assert_replays("r.jsonl", "r.json");
}

#[test]
fn where_no_toggle_helps_or_none_is_needed_there_is_no_best() {
    let sandbox = Sandbox::new();
    for (words, advice) in
        [("modules-in-loop --steps 80", "No live fix helps"), ("-- subject leak=no", "no fix is needed")]
    {
        let report = compare(&sandbox, words);
        assert!(report["best"].is_null() && report["recommendation"].as_str().unwrap().contains(advice), "{report}");
    }
}

#[test]
fn a_fix_that_changes_training_is_caught_at_its_first_step_even_with_no_scalars() {
    let sandbox = Sandbox::new();
    let fixes = "--insist --fix no_grad:penalty@20 --fix no_grad:validate@20";
    let report = compare(&sandbox, &format!("--sequential {fixes} -- subject scalars=no"));
    assert_eq!(column(&report, "name"), json!(["none", "no_grad:penalty@20", "no_grad:validate@20"]));
    assert_eq!(column(&report, "same_training"), json!([true, false, true]));
    assert_eq!(column(&report, "first_different_step"), json!([null, 21, null]));
    assert!(report["recommendation"].as_str().unwrap().starts_with("Commit no_grad at validate"), "{report}");
}

#[test]
fn training_that_is_not_repeatable_is_called_that() {
    let report = compare(&Sandbox::new(), "-- subject seed=pid");
    assert_eq!(column(&report, "same_training"), json!([null, null, null]));
    assert!(report["recommendation"].as_str().unwrap().contains("not repeatable"));
}

#[test]
fn a_lane_that_dies_is_a_result_and_the_others_go_on() {
    let sandbox = Sandbox::new();
    let run = sandbox.run("leaktop compare --report r.json -- subject does=kill lane=detach");
    run.has_code(0).prints("[no_grad] loss ");
    let report = sandbox.json("r.json");
    assert_eq!(column(&report, "ended"), json!(["finished", "finished", "killed"]));
    assert_eq!(report["best"], "no_grad");
    sandbox.run("leaktop compare -- false").has_code(1).logs("exited with code 1");
}

#[test]
fn sequential_lanes_never_overlap() {
    let program = "sh -c 'mkdir alone && subject steps=5 && rmdir alone && echo $LEAKTOP_LANE >> order'";
    let sandbox = Sandbox::new();
    compare(&sandbox, &format!("--sequential --in-place -- {program}"));
    assert_eq!(sandbox.text("order"), "none\nno_grad\ndetach\n");
}

/// Serves on the port that `$1` gives while it trains, as a launcher does.
const LAUNCHER: &str = r#"exec python3 -c 'import socket, subprocess, sys
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
sys.exit(subprocess.call(["subject", *sys.argv[2:]]))' "$@""#;

#[test]
fn lanes_get_a_port_each_and_take_turns_if_the_program_has_its_own() {
    let sandbox = Sandbox::new();
    sandbox.script("launch", LAUNCHER);
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let run = sandbox.run(&format!("leaktop compare --report r.json -- ./launch {port} steps=1000"));
    run.has_code(0).logs(&format!("one at a time, since the program listens on port {port}"));
    assert_eq!(column(&sandbox.json("r.json"), "steps"), json!([1000, 1000, 1000]));

    // These never end, so they can all train only side by side.
    let launch = "sh -c './launch $MASTER_PORT until=never'";
    let mut running = sandbox.start(&format!("MASTER_PORT={port} leaktop compare -- {launch}"));
    running.says("[none] ready").says("[no_grad] ready").says("[detach] ready");
    signal(running.pid(), Signal::TERM);
    running.finish().has_code(143);
}

#[test]
fn a_lane_that_is_told_to_end_gets_the_time_that_it_takes_to_save() {
    let sandbox = Sandbox::new();
    sandbox.script("train", "trap 'sleep 3.5; echo saved; exit' TERM; subject until=never & wait");
    let mut running = sandbox.start("leaktop compare --fix auto -- ./train");
    running.says("[none] ready").says("[auto] ready");
    signal(running.pid(), Signal::TERM);
    running.finish().has_code(143).prints("[none] saved").prints("[auto] saved");
}

#[test]
fn a_detached_process_of_a_lane_lives_on() {
    let sandbox = Sandbox::new();
    sandbox.script(
        "train",
        "setsid subject until=stop > $LEAKTOP_LANE &\nuntil grep -qs ready $LEAKTOP_LANE; do sleep 0.1; done",
    );
    sandbox.run("leaktop compare --in-place --fix auto -- ./train").has_code(0);
    sandbox.touch("stop");
    for lane in ["none", "auto"] {
        wait_for(|| sandbox.text(lane).contains("loss").then_some(()), || format!("{lane} did not finish"));
    }
}

#[test]
fn no_lane_is_left_behind() {
    for (sent, code) in [(Signal::TERM, 143), (Signal::KILL, -9)] {
        let sandbox = Sandbox::new();
        let mut running =
            sandbox.start("leaktop compare --record r.jsonl -- sh -c 'subject until=never >/dev/null; :'");
        let lanes = sandbox.pids("r.jsonl", 3);
        signal(running.pid(), sent);
        running.finish().has_code(code);
        lanes.into_iter().for_each(wait_for_death);
    }
}
