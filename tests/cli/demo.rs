//! `demo`, the log and the reports.

use serde_json::json;

use crate::support::Sandbox;

#[test]
fn a_fixed_demo_gives_three_reports_that_its_recording_gives_again() {
    let sandbox = Sandbox::new();
    let demo = "leaktop demo loss-sum --steps 120 --fix detach:totals@80 --fail-on-leak --record r.jsonl";
    let demo = sandbox.run(&format!("{demo} --report r.json --report r.txt --report r.html"));
    let demo = demo.has_code(3).logs("finished after 120 steps").logs("detach at totals, from step 80: stopped");
    assert!(demo.stdout.is_empty() && demo.stderr.lines().count() < 50);

    let report = sandbox.json("r.json");
    assert_eq!([&report["format"], &report["steps"], &report["fixes"][0]["step"]], [1, 120, 80]);
    assert_eq!([&report["verdict"], &report["ended"], &report["fixes"][0]["outcome"]], ["leak", "finished", "stopped"]);
    assert_eq!(report["last"]["devices"][0]["reserved"], json!(null));
    let advice = report["findings"][0]["advice"].as_str().unwrap();
    let first_sentence = advice.split(". ").next().unwrap();
    assert!(demo.stderr.contains(first_sentence) && sandbox.text("r.txt").contains(first_sentence));
    assert!(sandbox.text("r.html").contains("loss_sum.rs"));
    assert_eq!(sandbox.events("r.jsonl", "sample").len(), 120);
    ["r.json", "r.txt"].into_iter().for_each(|report| sandbox.assert_replays("r.jsonl", report));
}

#[test]
fn a_demo_left_running_stops_itself() {
    let sandbox = Sandbox::new();
    sandbox.run("leaktop demo --memory-limit 30 --report r.json").has_code(0).logs("the demo stopped itself");
    assert_eq!(sandbox.json("r.json")["ended"], "stopped");
}

#[test]
fn without_a_terminal_a_demo_that_does_not_leak_ends_too() {
    Sandbox::new().run("leaktop demo healthy").has_code(0).logs("finished after 400 steps");
}

#[test]
fn a_full_disk_warns_once_and_training_goes_on() {
    let sandbox = Sandbox::new();
    for line in ["leaktop run --record /dev/full -- subject", "ulimit -f 16; leaktop run --record r.jsonl -- subject"] {
        let run = sandbox.run(line).has_code(0).logs("finished after 150 steps");
        assert_eq!(run.stderr.matches("has stopped: ").count(), 1, "{}", run.stderr);
    }
    sandbox.run("leaktop replay r.jsonl").has_code(0).logs("The recording breaks off");
}

#[test]
fn a_report_that_cannot_be_written_at_the_end_fails_the_command_but_not_the_others() {
    let sandbox = Sandbox::new();
    let run = sandbox.run("ln -s /dev/full full.json; leaktop run --report full.json --report r.json -- subject");
    run.has_code(1).logs("cannot write the report").logs("graph-retained");
    assert_eq!(sandbox.json("r.json")["steps"], 150);
}

#[test]
fn the_programs_text_cannot_steer_the_terminal_through_the_log() {
    let sandbox = Sandbox::new();
    let run = sandbox.run(r"LEAKTOP_REPORT=r.txt subject $'scope=a\e[2J\nb'").has_code(0).logs(r"a\u{1b}[2J\nb");
    assert!(!(run.stderr + &sandbox.text("r.txt")).contains('\x1b'));
}
