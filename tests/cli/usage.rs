//! Help, the doctor, and bad input.

use std::fs;

use crate::support::Sandbox;

#[test]
fn bad_input_gets_one_line_with_the_valid_choices_and_starts_nothing() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("old.jsonl"), "precious").unwrap();
    for (line, choices) in [
        ("leaktop demo stored-output", "stored-outputs, loss-sum, metric-cycle"),
        ("leaktop compare stored-output", "stored-outputs, loss-sum, metric-cycle"),
        ("leaktop demo --fix detach:valid --record new.jsonl", "train, validate"),
        ("leaktop demo --device cuda --record new.jsonl", "auto, cpu"),
        ("leaktop demo --report r.pdf --record new.jsonl", ".json, .html or .txt"),
        ("leaktop run --report old.jsonl/r.json -- subject", "a folder that you can write to"),
        ("leaktop run --report r.json --record r.json -- subject", "that is the recording"),
        ("leaktop run --record old.jsonl -- subject", "--overwrite"),
        ("leaktop run --record new.jsonl.gz -- subject", "gzip it afterwards"),
        ("leaktop compare --fix auto --fix auto", "given twice"),
        ("leaktop run --record new.jsonl missing.py", "no script called missing.py"),
        ("leaktop compare --steps 5 -- subject", "built-in scenarios"),
        ("leaktop --headless train.py --lr 1", "did you mean `leaktop run train.py`"),
        ("leaktop old.jsonl", "did you mean `leaktop replay old.jsonl`"),
        ("leaktop compare old.jsonl old.jsonl", "leaktop diff BEFORE AFTER"),
        ("leaktop run --metrics figures -- subject", ".prom for Prometheus, or with / for TensorBoard"),
        ("LEAKTOP_HEADLESS=maybe leaktop demo", "set it to 1 or 0"),
        ("LEAKTOP_MAX_PEAK=lots leaktop demo", "as in 20GiB"),
        ("LEAKTOP_FIX=free:train leaktop demo", "no_grad or detach"),
    ] {
        let refused = sandbox.run(line).has_code(2).logs(choices);
        assert_eq!((refused.stderr.lines().count(), refused.stdout.len()), (1, 0), "{line}");
    }
    sandbox.run("leaktop demo --device tpu").has_code(2).logs("auto, cpu, cuda and cuda:N");
    sandbox.run("leaktop demo --max-peak -3GiB").has_code(2).logs("as in 20GiB");
    sandbox.run("leaktop demo --ignore ''").has_code(2).logs("a holder, a scope or a line");
    assert_eq!(sandbox.text("old.jsonl"), "precious");
    assert!(!sandbox.path("new.jsonl").exists());
}

#[test]
fn an_option_after_the_program_is_warned_of_unless_the_script_has_one_of_that_name() {
    let sandbox = Sandbox::new();
    sandbox.run("leaktop run -- true --fail-on-leak").has_code(0).logs("your program gets --fail-on-leak, and leaktop");
    fs::write(sandbox.path("train.py"), "parser.add_argument('--report')").unwrap();
    sandbox
        .run("leaktop run -- true train.py --report=x --steps 3 --max-peak=1G")
        .logs("your program gets --max-peak, and");
}

#[test]
fn a_program_that_fails_to_start_is_headed_so_and_missing_folders_are_made() {
    let sandbox = Sandbox::new();
    let run = sandbox.run("leaktop run --report a/b/r.txt --record c/r.jsonl -- false");
    assert!(!run.has_code(1).logs("false: FAILED before its first step").stderr.contains("EARLY"));
    assert!(sandbox.text("a/b/r.txt").contains("FAILED") && sandbox.path("c/r.jsonl").is_file());
}

#[test]
fn version_help_and_completions_are_printed() {
    let sandbox = Sandbox::new();
    sandbox.run("leaktop --version").has_code(0).prints(concat!("leaktop ", env!("CARGO_PKG_VERSION")));
    sandbox.run("leaktop run --help").has_code(0).prints("Examples:").prints("LEAKTOP_FIX");
    sandbox.run("leaktop completions bash > c && bash -n c && cat c").has_code(0).prints("--fail-on-leak");
    sandbox.run("leaktop demo --list").has_code(0).prints("stored-outputs").prints("fold-graph");
}

#[test]
fn a_python_without_the_package_is_told_how_to_get_it() {
    let sandbox = Sandbox::new();
    sandbox.script("python", "exec python3 -I -S \"$@\"");
    sandbox.touch("train.py");
    sandbox.run("LEAKTOP_PYTHON=./python leaktop run train.py").has_code(1).logs("./python -m pip install .");
    sandbox.run("LEAKTOP_PYTHON=./nowhere leaktop run train.py").has_code(2).logs("found no Python");
}

#[test]
fn the_doctor_names_each_fault_and_its_cure() {
    let sandbox = Sandbox::new();
    sandbox.script("python", r"printf 'fail\ttorch\tnot installed\n'; exit 1");
    let doctor = |setup: &str| sandbox.run(&format!("{setup} LEAKTOP_PYTHON=./python leaktop doctor")).has_code(0);
    doctor("LIBTORCH=. CXX=nowhere")
        .prints(&format!("ok    libtorch       {}", leaktop_probe::linked_libtorch().version))
        .prints("holds no libtorch")
        .prints("install g++")
        .prints("warn  torch          not installed");
    doctor("mkdir -p old/lib; touch old/lib/libtorch_cpu.so; echo 2.1.0+cpu > old/build-version; LIBTORCH=old")
        .prints("holds libtorch 2.1.0;");
}
