//! `leaktop attach`, to tch programs that are watched already. The Python tests have the plain jobs.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{CTRL_C, Sandbox, signal};

#[test]
fn a_visitor_gets_the_history_and_the_keys_and_the_job_goes_on_without_it() {
    for launcher in ["LEAKTOP_RECORD=r.jsonl", "leaktop run --record r.jsonl --"] {
        let sandbox = Sandbox::new();
        let mut job = sandbox.start(&format!("{launcher} subject until=stop"));
        job.says("ready");
        let attach = format!("leaktop attach {}", job.pid());
        let mut screen = sandbox.terminal(&attach);
        screen.shows("ATTACHED").shows("step 1 ").shows("graph-retained").press("d").shows("detach stopped");
        screen.press(" ").shows("PAUSED").press("q").shows("stay on?").press("k").prints("stays on in the job");
        screen.finish();
        // The pause has ended with its viewer.
        let paused = sandbox.sample("r.jsonl", |_| true)["step"].as_u64();
        sandbox.sample("r.jsonl", |sample| sample["step"].as_u64() > paused);

        let mut screen = sandbox.terminal(&attach);
        screen.shows("detach ON").press(CTRL_C).prints("still running");
        screen.finish();
        sandbox.touch("stop");
        job.finish().has_code(0);
        assert_eq!(fs::read_dir(sandbox.path("sockets")).unwrap().count(), 0);
    }
}

#[test]
fn a_launchers_ranks_all_appear_take_the_options_and_are_followed_to_their_end() {
    let sandbox = Sandbox::new();
    let job = sandbox.start(
        "for rank in 0 1; do mkdir $rank; (cd $rank; RANK=$rank exec subject leak=1 until=../stop) & done; wait",
    );
    job.says("rank 0: watching").says("rank 1: watching");
    let mut visitor = sandbox.start(&format!("leaktop attach --fix auto --fail-on-leak --report r.json {}", job.pid()));
    visitor.says("rank 0: watching").says(": stopped");
    sandbox.touch("stop");
    visitor.finish().has_code(3);
    let report = sandbox.json("r.json");
    assert_eq!([&report["ended"], &report["fixes"][0]["ranks"]], [&json!("finished"), &json!([1])]);
}

#[test]
fn a_job_is_picked_from_the_list_and_its_death_is_told() {
    let sandbox = Sandbox::new();
    let mut job = sandbox.start("subject until=stop");
    job.says("ready");
    sandbox.run("leaktop attach").has_code(0).prints(&format!("{}  watched", job.pid()));
    let mut screen = sandbox.terminal("leaktop attach");
    screen.prints("Attach to which?").press(&format!("{}\r", job.pid())).shows("LEAK");
    signal(job.pid(), Signal::KILL);
    screen.shows("KILLED");
    job.finish();
    sandbox.run(&format!("leaktop attach {}", job.pid())).has_code(1).logs("does not exist");
    assert_eq!(fs::read_dir(sandbox.path("sockets")).unwrap().count(), 0);
}

#[test]
fn a_process_that_is_no_job_and_a_folder_that_is_not_private_are_refused() {
    let sandbox = Sandbox::new();
    let other = sandbox.start("sleep 900");
    let attach = format!("leaktop attach {}", other.pid());
    sandbox.run(&attach).has_code(1).logs("is not Python");
    sandbox.run(&format!("{attach} --duration soon")).has_code(2).logs("give seconds");
    sandbox.run(&format!("chmod 755 sockets; {attach}")).has_code(1).logs("that only you can enter");
    sandbox.run("subject steps=5; ls sockets | wc -l").has_code(0).prints("\n0\n");
}

#[test]
fn another_users_process_is_refused_even_to_root() {
    let sandbox = Sandbox::new();
    let is_root = rustix::process::geteuid().is_root();
    let other = is_root.then(|| sandbox.start("setpriv --reuid 65534 sh -c 'echo ready; exec sleep 900'"));
    let pid = other.as_ref().map_or(1, |other| other.says("ready").pid());
    sandbox.run(&format!("leaktop attach {pid}")).has_code(1).logs("belongs to another user");
}
