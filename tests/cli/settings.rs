//! Settings in a file.

use std::fs;

use crate::support::Sandbox;

#[test]
fn an_option_overrides_a_variable_and_that_the_nearest_file() {
    let sandbox = Sandbox::new();
    let table = "\u{feff}[tool.leaktop]\r\nmax-peak = '1KiB'\r\nignore = ['validate']\r\nreport = 'out/r.json'\r\n";
    fs::create_dir_all(sandbox.path("project/deep/.git")).unwrap();
    fs::create_dir_all(sandbox.path("project/src")).unwrap();
    fs::write(sandbox.path("project/pyproject.toml"), table).unwrap();
    fs::write(sandbox.path("project/src/pyproject.toml"), "not [ours").unwrap();
    for launcher in ["", "leaktop run --"] {
        sandbox.run(&format!("cd project/src; {launcher} subject")).has_code(3).logs("over the 1 KiB");
        assert_eq!(sandbox.json("project/out/r.json")["ignored"][0]["sites"][0]["scope"], "validate");
    }
    sandbox.run("cd project; LEAKTOP_MAX_PEAK=1GiB subject steps=5").has_code(0);
    sandbox
        .run("cd project; LEAKTOP_MAX_PEAK=1GiB leaktop run --max-peak 2KiB -- subject steps=5")
        .logs("over the 2 KiB");
    sandbox.run("cd project/deep; subject steps=5").has_code(0);
    sandbox.run("cd project; echo 'fail-on-leak = true' > leaktop.toml; subject steps=5").has_code(4);
    sandbox.run("cd project; LEAKTOP_FAIL_ON_LEAK=0 subject steps=5").has_code(0);
}

#[test]
fn the_file_holds_in_a_checkout_that_all_can_write_to_but_not_in_a_shared_folder() {
    let sandbox = Sandbox::new();
    fs::create_dir_all(sandbox.path("project/src")).unwrap();
    fs::write(sandbox.path("project/leaktop.toml"), "max-peak = '1KiB'").unwrap();
    sandbox.run("chmod 777 project; cd project/src; subject steps=5").has_code(3);
    sandbox.run("chmod 1777 project; cd project/src; subject steps=5").has_code(0);
}

#[test]
fn showing_another_run_leaves_the_projects_report_alone() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("leaktop.toml"), "report = 'r.json'\ntrace = true").unwrap();
    sandbox.run("leaktop run --record old.jsonl -- subject steps=5").has_code(0);
    sandbox.run("leaktop run --light -- subject steps=7").has_code(0);
    sandbox.run("leaktop replay old.jsonl && leaktop demo --steps 3").has_code(0);
    let report = sandbox.json("r.json");
    assert_eq!((&report["steps"], &report["traced_throughout"]), (&7.into(), &false.into()));
}

#[test]
fn a_wrong_file_is_refused_by_name_with_the_cure() {
    let sandbox = Sandbox::new();
    for (text, cure) in [
        ("max_peak = '1G'", "max_peak is not a setting; did you mean max-peak?"),
        ("ignored = 'a'", "did you mean ignore?"),
        ("colour = 'red'", "the settings are fail-on-leak, "),
        ("on-leak = 'touch ran'", "cannot be set in a file"),
        ("fix = 'auto'", "set LEAKTOP_FIX"),
        ("overwrite = true", "set LEAKTOP_OVERWRITE"),
        ("[tool.leaktop]\ntrace = true", "with no heading"),
        ("trace = 'yes'", "trace: write true or false"),
        ("max-peak = 'lots'", "as in 20GiB"),
        ("\nmax-peak = 20GiB", "leaktop.toml:2 is not valid TOML"),
    ] {
        fs::write(sandbox.path("leaktop.toml"), text).unwrap();
        sandbox.run("leaktop run -- touch ran").has_code(2).logs("leaktop.toml").logs(cure);
    }
    assert!(!sandbox.path("ran").exists());
}
