//! `--metrics` and `--on-leak` on tch programs. The Python tests give the files to the real readers.

use std::fs;

use crate::support::{Sandbox, wait_for};

const RANKS: &str = "sh -c 'for r in 0 1; do RANK=$r subject & done; wait'";

#[test]
fn each_rank_has_its_figures_and_a_shared_leak_alerts_once() {
    let sandbox = Sandbox::new();
    let options = "--metrics job.prom --metrics board/ --on-leak 'cat >> alerts' --report r.json";
    sandbox.run(&format!("leaktop run {options} -- {RANKS}")).has_code(0);
    let (text, report) = (sandbox.text("job.prom"), sandbox.json("r.json"));
    for rank in 0..2 {
        let tensors = &report["processes"][rank]["last"]["tensors"];
        assert!(text.contains(&format!("leaktop_tensors{{run=\"job\",rank=\"{rank}\"}} {tensors}.0\n")), "{text}");
        assert!(text.contains(&format!("leaktop_watching{{run=\"job\",rank=\"{rank}\"}} 0.0\n")), "{text}");
        assert_eq!(fs::read_dir(sandbox.path(&format!("board/rank-{rank}"))).unwrap().count(), 1);
    }
    assert!(!text.contains("reserved_bytes"), "what is unknown must be left out");
    assert_eq!(sandbox.json("alerts")["sites"], report["findings"][0]["sites"]);
}

#[test]
fn the_command_gets_the_finding_as_data_and_holds_nothing_up() {
    let sandbox = Sandbox::new();
    let command =
        "cat > alert; grep SigBlk /proc/self/status > mask; until [ -e result-seen ]; do sleep 0.05; done; exit 5";
    let mut job = sandbox.start(&format!("LEAKTOP_ON_LEAK='{command}' subject 'scope=$(touch ran)'"));
    job.says("loss ");
    sandbox.touch("result-seen");
    job.finish().has_code(0).logs("the command of --on-leak exited with code 5");
    assert_eq!(sandbox.json("alert")["sites"][0]["scope"], "$(touch ran)");
    assert!(sandbox.text("mask").ends_with("\t0000000000000000\n") && !sandbox.path("ran").exists());
}

#[test]
fn they_are_kept_current_under_attach() {
    let sandbox = Sandbox::new();
    let mut job = sandbox.start("subject until=stop");
    job.says("ready");
    let mut visitor = sandbox.start(&format!("leaktop attach --metrics m.prom --on-leak 'cat > alert' {}", job.pid()));
    for (name, text) in [("m.prom", "leaktop_leaks{run=\"m\",rank=\"0\"} 1.0"), ("alert", "graph-retained")] {
        let has_it = || fs::read_to_string(sandbox.path(name)).ok().filter(|held| held.contains(text));
        wait_for(has_it, || format!("{name} lacks {text}"));
    }
    assert!(sandbox.text("m.prom").contains("leaktop_watching{run=\"m\",rank=\"0\"} 1.0"));
    sandbox.touch("stop");
    job.finish().has_code(0);
    visitor.finish().has_code(0);
}

#[test]
fn a_full_disk_is_one_warning_for_each_file_and_another_programs_file_is_spared() {
    let sandbox = Sandbox::new();
    let run = sandbox.run(
        "ln -s /dev/full m.prom; (ulimit -f 8; leaktop run --metrics m.prom --metrics b/ -- subject) 2>&1 | cat >&2",
    );
    assert_eq!(run.logs("finished after 150 steps").stderr.matches("cannot write metrics").count(), 2);
    sandbox
        .run("echo 'backups_total 3' > own.prom; leaktop run --metrics own.prom -- true")
        .has_code(2)
        .logs("--overwrite");
    for _ in 0..2 {
        sandbox.run("leaktop run --metrics again.prom -- true").has_code(0);
    }
}
