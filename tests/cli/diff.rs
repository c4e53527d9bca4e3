//! `leaktop diff`. The Python tests have the manual's recipe, with lines that move.

use crate::support::{ROOT, Sandbox};

#[test]
fn the_gate_fails_a_higher_peak_and_a_new_leak_and_passes_only_what_is_shown() {
    let sandbox = Sandbox::new();
    let runs = [
        ("base", "leak=no"),
        ("wide", "leak=no width=4096"),
        ("leak", ""),
        ("dies", "leak=no does=exit"),
        ("short", "leak=no steps=5"),
    ];
    for (name, settings) in runs {
        sandbox.run(&format!("leaktop run --report {name}.json --record {name}.jsonl -- subject {settings}"));
    }
    let diff = |words: &str| sandbox.run(&format!("leaktop diff {words}"));
    diff("--max-increase 0% base.json base.jsonl").has_code(0).prints("The peak is unchanged").prints("PASSED");
    diff("--max-increase 10% base.json wide.json").has_code(3).prints("validate subject.rs:").prints("more than 10%");
    diff("--max-increase 1GiB base.json wide.json").has_code(0);
    diff("base.json wide.json").has_code(0).prints("The peak rose");
    diff("--max-increase 1GiB base.json leak.jsonl").has_code(3).prints("FAILED: 1 new leak");
    diff("--max-increase 1GiB leak.json leak.jsonl").has_code(0).prints("still there");
    diff("--max-increase 0% leak.json <(cat base.json)").has_code(0).prints("1 leak gone");
    diff("--max-increase 10% base.json dies.json").has_code(4).prints("did not come to its end");
    let mut stopped = sandbox.json("base.json");
    (stopped["ended"], stopped["steps"]) = ("stopped".into(), (stopped["steps"].as_u64().unwrap() - 1).into());
    std::fs::write(sandbox.path("stopped.json"), stopped.to_string()).unwrap();
    diff("--max-increase 10% base.json stopped.json").has_code(4).prints("did not come to its end");
    diff("--max-increase 10% leak.json short.json").has_code(4).prints("not seen").prints("150 before, 5 after");
    diff("--max-increase 10 base.json base.json").has_code(2).logs("as in 10% or 200MiB");

    for _ in 0..2 {
        diff("--report d/d.md --report d/d.html --report d/d.json base.json wide.json").has_code(0);
    }
    assert_eq!(sandbox.json("d/d.json")["lines"][0]["scope"], "validate");
    assert!(
        sandbox.text("d/d.md").contains("| `validate subject.rs:") && sandbox.text("d/d.html").contains("peak by line")
    );
    diff("--overwrite --report wide.json base.json wide.json").has_code(2).logs("one of the two runs");
    diff("--report leak.json base.json wide.json").has_code(2).logs("not a leaktop diff");

    sandbox.run("with-gpu leaktop run --trace --report gpu.json -- subject leak=no device=cuda").has_code(0);
    diff("base.json gpu.json").prints("the device differs: cpu before, cuda after").prints("every step after");
}

#[test]
fn the_runs_of_earlier_releases_are_read_and_what_is_no_run_is_refused_by_name() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("cp -r {ROOT}/tests/fixtures/format-1*/* .")).has_code(0);
    sandbox.run("iconv -f utf8 -t utf16 workers.json > saved.json").has_code(0);
    for pair in ["workers.json workers.jsonl.gz", "light.jsonl.gz light.json", "saved.json workers.json"] {
        sandbox.run(&format!("leaktop diff --max-increase 0% {pair}")).has_code(0).prints("unchanged");
    }
    sandbox.run("leaktop diff --max-increase 0% run.json run.jsonl").has_code(4).prints("run.json has no peak");
    sandbox
        .run("echo '{\"loss\": 1}' > other.json; head -c 200 run.json > cut.json; echo '<html>' > r.html; touch none");
    for (file, why) in [
        ("other.json", "is JSON, but no report"),
        ("cut.json", "breaks off"),
        ("r.html", "is neither"),
        ("none", "is empty"),
        ("missing.json", "cannot be read"),
        ("comparison.json", "is a comparison of fixes"),
        ("comparison.jsonl.gz", "is a comparison of fixes"),
    ] {
        sandbox.run(&format!("leaktop diff run.json {file}")).has_code(2).logs(&format!("{file} {why}"));
    }
}
