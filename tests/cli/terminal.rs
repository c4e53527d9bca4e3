//! The screen in a pseudo-terminal. `finish` asserts each time that the terminal has been restored.

use rustix::process::Signal;

use crate::support::{BOTH_WAYS, CTRL_C, CTRL_Z, ROOT, Sandbox, signal, state, wait_for, wait_for_death};

#[test]
fn a_key_stops_the_demos_leak_and_q_quits_at_once() {
    let sandbox = Sandbox::new();
    let mut terminal = sandbox.terminal("leaktop demo --report r.json");
    terminal.shows("LEAK").press("d").shows("reclaimed").press("q");
    assert_eq!(terminal.prints("fixes tried").finish(), "0");
    let report = sandbox.json("r.json");
    assert_eq!([&report["ended"], &report["fixes"][0]["fix"]], ["stopped", "detach"]);
}

#[test]
fn keys_pause_step_and_switch_a_fix_on_and_off_at_the_step_boundary() {
    let sandbox = Sandbox::new();
    let mut terminal = sandbox.terminal("leaktop run --record r.jsonl --report r.json -- subject until=stop");
    terminal.shows("LEAK").press(" ").shows("PAUSED");
    wait_for(|| sandbox.events("r.jsonl", "paused").pop(), || "the pause was not recorded".to_owned());
    let held = sandbox.sample("r.jsonl", |_| true);
    let step = held["step"].as_u64().unwrap();
    let mut step_once = |key, shown, step| {
        terminal.press(key).shows(shown).press("s");
        sandbox.sample("r.jsonl", |sample| sample["step"] == step)["nodes"].as_u64()
    };
    assert_eq!(step_once("n", "no_grad ON", step + 1), held["nodes"].as_u64());
    assert!(step_once("n", "press d to try", step + 2) > held["nodes"].as_u64());
    sandbox.touch("stop");
    assert_eq!(terminal.press(" ").shows("FINISHED").press("q").finish(), "0");
    let fix = &sandbox.json("r.json")["fixes"][0];
    assert_eq!([&fix["step"], &fix["until_step"]], [step, step + 1]);
}

#[test]
fn libtorchs_warning_goes_to_the_pane_and_a_larger_window_gets_more_panels() {
    let sandbox = Sandbox::new();
    let mut terminal = sandbox.terminal("subject does=warn");
    terminal.shows("FINISHED").resize(200, 50).shows("fixes tried").shows("degrees of freedom");
    assert_eq!(terminal.press("q").prints("degrees of freedom").finish(), "0");
}

#[test]
fn ctrl_c_and_sigterm_stop_training_and_restore_the_terminal() {
    for (command, by_key, by_signal) in [(BOTH_WAYS[0], "Interrupt", "Terminated"), (BOTH_WAYS[1], "130", "143")] {
        for expected in [by_key, by_signal] {
            let sandbox = Sandbox::new();
            let mut terminal = sandbox.terminal(&format!("LEAKTOP_REPORT=r.json {command} until=never"));
            terminal.shows("LEAK").press(" ").shows("PAUSED");
            if expected == by_key {
                terminal.press(CTRL_C);
            } else {
                signal(terminal.pid(), Signal::TERM);
            }
            assert_eq!(terminal.prints("stopped after").finish(), expected);
            assert_eq!(sandbox.json("r.json")["ended"], "stopped");
        }
    }
}

#[test]
fn quitting_can_leave_training_running_even_from_a_pause() {
    for command in BOTH_WAYS {
        let sandbox = Sandbox::new();
        let mut terminal = sandbox.terminal(&format!("{command} until=stop code=6"));
        terminal.shows("LEAK").press(" ").shows("PAUSED").press("ql").prints("watching subject");
        sandbox.touch("stop");
        assert_eq!(terminal.prints("ready").prints("live fix").finish(), "6");
    }
}

#[test]
fn the_screen_stays_when_training_dies_and_the_report_does_not_wait_for_it() {
    for (command, title, code) in [
        ("subject does=panic", "FAILED", "101"),
        ("subject does=exit", "FINISHED", "7"),
        ("leaktop run -- subject does=kill", "KILLED", "137"),
    ] {
        let sandbox = Sandbox::new();
        let mut terminal = sandbox.terminal(&format!("LEAKTOP_REPORT=r.json {command}"));
        wait_for(|| sandbox.json("r.json")["ended"].is_string().then_some(()), || "the report has no end".to_owned());
        assert_eq!(sandbox.json("r.json")["verdict"], "leak");
        assert_eq!(terminal.shows(title).press("q").prints("ready").finish(), code);
    }
}

#[test]
fn floods_and_invalid_bytes_are_held_back_and_then_given_back_whole() {
    for command in BOTH_WAYS {
        let sandbox = Sandbox::new();
        let mut terminal = sandbox.terminal(&format!("{command} does=flood"));
        assert_eq!(terminal.shows("FINISHED").press("q").finish(), "0");
        assert_eq!(String::from_utf8_lossy(&terminal.afterwards()).matches(" of the flood\r\n").count(), 100_000);

        let mut terminal = sandbox.terminal(&format!("{command} does=bytes"));
        // The emulator drops replacement characters, so only a screen that Ctrl-L has drawn anew has blanks for them.
        terminal.shows("FINISHED").press("\t\t\t\x0c").shows("bad    bytes");
        assert_eq!(terminal.press("q").finish(), "0");
        assert!(terminal.afterwards().windows(6).any(|window| window == b"bad \xff\xfe"));
    }
}

#[test]
fn output_that_was_sent_to_a_file_goes_there() {
    for command in BOTH_WAYS {
        let sandbox = Sandbox::new();
        assert_eq!(sandbox.terminal(&format!("exec {command} > out")).shows("FINISHED").press("q").finish(), "0");
        assert!(sandbox.text("out").starts_with("ready\nloss "));
    }
}

#[test]
fn a_hang_up_completes_the_files() {
    for command in BOTH_WAYS {
        let sandbox = Sandbox::new();
        let mut terminal =
            sandbox.terminal(&format!("LEAKTOP_REPORT=r.json LEAKTOP_RECORD=r.jsonl {command} until=never"));
        terminal.shows("LEAK").hang_up();
        terminal.finish();
        assert_eq!(sandbox.json("r.json")["ended"], "stopped");
        sandbox.assert_replays("r.jsonl", "r.json");
    }
}

#[test]
fn ctrl_z_suspends_training_too_and_fg_brings_both_back() {
    for command in BOTH_WAYS {
        let sandbox = Sandbox::new();
        let mut terminal = sandbox.terminal("PS1='$ ' HISTFILE= bash --norc --noediting");
        terminal.prints("$ ").press(&format!("LEAKTOP_RECORD=r.jsonl {command} until=stop\n")).shows("LEAK");
        let trainer = sandbox.pids("r.jsonl", 1)[0];
        terminal.press(CTRL_Z).prints("Stopped");
        wait_for(|| (state(trainer) == Some('T')).then_some(()), || "training was not suspended".to_owned());
        sandbox.touch("stop");
        terminal.press("fg; exit\n").shows("FINISHED").press("q");
        assert_eq!(terminal.finish(), "0");
    }
}

#[test]
fn a_program_outlives_its_killed_screen_and_its_output_still_arrives() {
    let sandbox = Sandbox::new();
    let mut terminal = sandbox.terminal("sh -c 'echo $$ > pid; exec leaktop run -- subject until=stop'; sleep 90");
    terminal.shows("LEAK").press(" ").shows("PAUSED");
    signal(sandbox.text("pid").trim().parse().unwrap(), Signal::KILL);
    terminal.prints("training goes on");
    sandbox.touch("stop");
    terminal.prints("loss ");
    assert!(sandbox.text("result").contains("Leak"));
}

#[test]
fn a_headless_program_reads_the_terminal_and_gets_one_ctrl_c() {
    let sandbox = Sandbox::new();
    let program = r#"sh -c 'trap "echo >> interrupts" INT; read line; echo "got $line"; until read line; do :; done'"#;
    let mut terminal = sandbox.terminal(&format!("leaktop run --headless -- {program}"));
    terminal.press("this\n").prints("got this").press(CTRL_C);
    sandbox.text("interrupts");
    assert_eq!(terminal.press("end\n").finish(), "0");
    assert_eq!(sandbox.text("interrupts"), "\n");
}

#[test]
fn a_comparison_recommends_while_it_runs_and_quitting_ends_its_lanes() {
    let sandbox = Sandbox::new();
    let mut terminal = sandbox.terminal("leaktop compare --record r.jsonl --report r.json -- subject until=never");
    terminal.shows("BEST FIX").press("d");
    let is_off = |line: &serde_json::Value| line["run"] == 2 && line["fixes"][0]["until_step"].is_u64();
    wait_for(|| sandbox.events("r.jsonl", "diagnosis").into_iter().find(is_off), || "the fix stays on".to_owned());
    assert_eq!(terminal.press("q").finish(), "0");
    assert_eq!(sandbox.json("r.json")["best"], "no_grad");
    sandbox.pids("r.jsonl", 3).into_iter().for_each(wait_for_death);
}

#[test]
fn a_recording_opens_on_the_screen() {
    let sandbox = Sandbox::new();
    let mut terminal = sandbox.terminal(&format!("leaktop replay '{ROOT}/tests/fixtures/format-1/run.jsonl'"));
    assert_eq!(terminal.shows("graph-chain").press("q").finish(), "0");
}
