//! `--max-peak`, in every way of watching.

use crate::support::{ROOT, Sandbox};

/// Validation's batch takes 8 MiB, and is gone by the step's end.
const SPIKY: &str = "subject leak=no steps=5 width=262144";

#[test]
fn a_peak_over_the_limit_fails_under_run_in_the_library_and_in_a_replay() {
    let sandbox = Sandbox::new();
    let line = format!("leaktop run --max-peak 4MiB --record r.jsonl --report r.json -- {SPIKY} code=5");
    sandbox.run(&line).has_code(3).logs("is over the 4 MiB of --max-peak");
    let report = sandbox.json("r.json");
    assert!(report["peak"]["bytes"].as_u64() >= Some(8 << 20) && report["last"]["bytes"].as_u64() < Some(1 << 20));
    sandbox.assert_replays("r.jsonl", "r.json");
    sandbox.run("leaktop replay r.jsonl --max-peak 4MiB").has_code(3);
    sandbox.run("LEAKTOP_MAX_PEAK=1B leaktop replay r.jsonl --max-peak 1GiB").has_code(0);
    sandbox.run(&format!("LEAKTOP_MAX_PEAK=4MiB {SPIKY}")).has_code(3).logs("is over the 4 MiB");
    sandbox.run(&format!("LEAKTOP_MAX_PEAK=1GiB {SPIKY} code=5")).has_code(5);
    sandbox.run("leaktop demo --steps 3 --max-peak 1KiB").has_code(3);
}

#[test]
fn a_peak_that_was_not_measured_does_not_pass() {
    let sandbox = Sandbox::new();
    for line in [&format!("replay '{ROOT}/tests/fixtures/format-1/run.jsonl'"), "run -- true"] {
        sandbox.run(&format!("LEAKTOP_MAX_PEAK=1GiB leaktop {line}")).has_code(1).logs("no peak was measured");
    }
}

#[test]
fn a_comparison_has_the_peak_inside_a_step_beside_the_one_at_its_end() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("leaktop compare --sequential --fix auto --report r.json -- {SPIKY}")).has_code(0);
    let lane = &sandbox.json("r.json")["lanes"][0];
    assert!(lane["true_peak_bytes"].as_u64() >= Some(8 << 20) && lane["peak_bytes"].as_u64() < Some(1 << 20), "{lane}");
}

#[test]
fn a_validation_that_fills_the_host_is_explained_by_its_line_and_scope() {
    let sandbox = Sandbox::new();
    let line = "leaktop demo full-validation --device cpu --memory-limit 256 --steps 70 --report r.json";
    sandbox.run(line).has_code(1).logs("OUT OF MEMORY").logs("no_grad is missing");
    let report = sandbox.json("r.json");
    assert_eq!([&report["oom"]["cause"], &report["peak"]["modules"][0]["name"]], ["leak", "validate"]);
    assert_eq!(report["findings"][0]["source"][0]["text"], "total += &loss;");
}
