//! Several processes of one job, on one machine or on several.

use serde_json::json;

use crate::support::Sandbox;

/// Like torchrun, it starts a process per rank, and attaches without ever taking a step.
const LAUNCHER: &str = "sh -c 'subject steps=0; for r in 2 1 0; do RANK=$r subject \"$@\" & done; wait' launcher";

#[test]
fn the_rank_that_leaks_alone_is_singled_out() {
    let sandbox = Sandbox::new();
    let run = sandbox.run(&format!("leaktop run --record r.jsonl --report r.json -- {LAUNCHER} leak=1"));
    run.has_code(0).logs("rank 1 alone: LEAK");
    let report = sandbox.json("r.json");
    assert_eq!((&report["verdict"], &report["findings"][0]["ranks"]), (&json!("leak"), &json!([1])));
    let processes = report["processes"].as_array().unwrap();
    assert_eq!(processes.iter().map(|process| &process["verdict"]).collect::<Vec<_>>(), ["healthy", "leak", "healthy"]);
    sandbox.assert_replays("r.jsonl", "r.json");
}

#[test]
fn a_leak_in_every_rank_is_one_finding_and_one_fix() {
    let sandbox = Sandbox::new();
    let options = "--fix detach:validate@70 --record job/ --report r.json";
    sandbox.run(&format!("leaktop run {options} -- {LAUNCHER} steps=100")).has_code(0);
    let report = sandbox.json("r.json");
    assert_eq!([&report["findings"][0]["ranks"], &report["fixes"][0]["ranks"]], [&json!([0, 1, 2]); 2]);
    assert_eq!(report["fixes"].as_array().unwrap().len(), 1);
    assert_eq!(sandbox.events("job/rank-2.jsonl", "sample").len(), 100);
    sandbox.assert_replays("job", "r.json");
}

#[test]
fn following_a_folder_shows_ranks_as_they_come_and_ends_with_the_job() {
    let sandbox = Sandbox::new();
    sandbox.run("mkdir job; echo notes > job/slurm.out").has_code(0);
    let mut follower = sandbox.start("leaktop replay job --follow --report r.json");
    let rank = |rank| sandbox.start(&format!("RANK={rank} LEAKTOP_RECORD=job subject leak=0 until=stop"));
    let mut first = rank(0);
    follower.says("rank 0: step 44: LEAK");
    let mut second = rank(1);
    follower.says("rank 1: watching");
    sandbox.touch("stop");
    for running in [&mut first, &mut second, &mut follower] {
        running.finish().has_code(0);
    }
    let report = sandbox.json("r.json");
    assert_eq!((&report["ended"], &report["findings"][0]["ranks"]), (&json!("finished"), &json!([0])));
    sandbox.assert_replays("job", "r.json");
}

#[test]
fn a_restarted_rank_keeps_its_first_recording() {
    let sandbox = Sandbox::new();
    sandbox.run("export RANK=0 LEAKTOP_RECORD=job/; subject steps=3; subject steps=5").has_code(0);
    assert_eq!(["job/rank-0.jsonl", "job/rank-0.2.jsonl"].map(|name| sandbox.events(name, "sample").len()), [3, 5]);
    sandbox.run("leaktop replay job").has_code(0).logs("rank 0 (2): finished after 5 steps");
}
