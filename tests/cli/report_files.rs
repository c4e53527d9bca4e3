//! The files of `--report` and `--record`: whose they are, and that they are there when the job is killed.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::support::{ROOT, Sandbox, wait_for};

#[test]
fn a_report_replaces_only_a_report_or_an_empty_file_and_keeps_its_mode() {
    let sandbox = Sandbox::new();
    let replay = format!("leaktop replay '{ROOT}/tests/fixtures/format-1/run.jsonl'");
    for name in ["r.json", "r.html", "r.txt"] {
        fs::write(sandbox.path(name), r#"{"accuracy": 0.9}"#).unwrap();
        fs::set_permissions(sandbox.path(name), Permissions::from_mode(0o640)).unwrap();
        sandbox.run(&format!("leaktop run --report {name} -- touch started")).has_code(2).logs("--overwrite");
        assert_eq!(sandbox.text(name), r#"{"accuracy": 0.9}"#);
    }
    sandbox.run("LEAKTOP_REPORT=r.json subject").has_code(1).logs("LEAKTOP_OVERWRITE=1");
    let reports = "--report r.json --report r.html --report r.txt --report empty.txt";
    sandbox.run(&format!("{replay} {reports}")).has_code(2).logs("--overwrite");
    assert!(["started", "result", "empty.txt"].iter().all(|name| !sandbox.path(name).exists()));

    sandbox.run(&format!("{replay} --overwrite {reports}")).has_code(0);
    sandbox.run(&format!(": > empty.txt; leaktop run {reports} -- subject steps=7")).has_code(0);
    assert!(sandbox.json("r.json")["steps"] == 7 && sandbox.text("empty.txt").contains("finished after 7 steps"));
    sandbox.run("stat -c %a r.json r.html r.txt | xargs").prints("640 640 640");
}

#[test]
fn a_file_that_the_program_writes_under_the_reports_name_is_kept() {
    let sandbox = Sandbox::new();
    let run = sandbox.run("leaktop run --report r.json -- sh -c 'exec 3> r.json; subject steps=7; echo mine >&3'");
    run.has_code(0).logs("this report goes to");
    assert_eq!((sandbox.text("r.json").as_str(), &sandbox.json("r.2.json")["steps"]), ("mine\n", &7.into()));
}

#[test]
fn the_report_on_a_job_that_is_killed_whole_has_its_leak_and_says_that_it_had_not_ended() {
    for line in ["leaktop run --report r.txt --report r.html --report r.json --", "LEAKTOP_REPORT=r.json"] {
        let sandbox = Sandbox::new();
        let running = sandbox.start(&format!("{line} subject until=never"));
        // Whenever it is read, it is whole.
        wait_for(|| (sandbox.json("r.json")["verdict"] == "leak").then_some(()), || "no leak".to_owned());
        drop(running);
        let report = sandbox.json("r.json");
        assert_eq!([&report["ended"], &report["findings"][0]["kind"]], [&Value::Null, &"graph-retained".into()]);
        for name in ["r.txt", "r.html"].into_iter().filter(|name| line.contains(name)) {
            assert!(sandbox.text(name).contains("had not ended"), "{name}");
        }
        sandbox.run(&format!("{line} subject steps=7")).has_code(0);
        assert_eq!(sandbox.json("r.json")["ended"], "finished");
    }
}

#[test]
fn two_nodes_never_write_one_file() {
    let sandbox = Sandbox::new();
    let node = "leaktop run --overwrite --report r.json --record r.jsonl -- subject";
    let mut first = sandbox.start(&format!("{node} until=stop"));
    first.says("ready");
    sandbox.run(&format!("{node} steps=7")).has_code(0).logs("r.2.json\n").logs("r.2.jsonl\n");
    sandbox.run(&format!("{node} steps=9 --node_rank=1")).has_code(0);
    sandbox.touch("stop");
    first.finish().has_code(0);
    for (name, least, most) in [("r", 100, u64::MAX), ("r.2", 7, 7), ("r.node-1", 9, 9)] {
        let steps = sandbox.json(&format!("{name}.json"))["steps"].as_u64().unwrap();
        assert!((least..=most).contains(&steps), "{name}: {steps}");
        assert_eq!(sandbox.events(&format!("{name}.jsonl"), "sample").len() as u64, steps);
    }
}
