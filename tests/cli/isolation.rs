//! The lanes of `compare` read the user's files and change none, by each method that a system may offer.

use std::fs;
use std::os::unix::net::UnixListener;
use std::process::Command;

use rustix::process::{Signal, geteuid};

use crate::support::{Sandbox, signal, wait_for};

/// Runs a command as an ordinary user of a user namespace. It may not mount, and finds the mounts around it locked.
const UNPRIVILEGED: &str = "unshare --user --map-user=1000 --map-group=1000";
/// Sets up a system that refuses namespaces, and has nothing in `/dev/shm`.
const NO_NAMESPACES: &str = "mount -t tmpfs none /dev/shm; echo 0 | tee /proc/sys/user/max_{mnt,user}_namespaces >&2";

/// A sandbox with a project in `work`, and a file of the user's in `home`. `None` if namespaces are refused here.
fn project(program: &str) -> Option<Sandbox> {
    if !Command::new("unshare").args(["-Urm", "true"]).status().is_ok_and(|status| status.success()) {
        eprintln!("skipped: this system refuses user namespaces");
        return None;
    }
    let sandbox = Sandbox::new();
    let files = "mkdir -p work/best/old home; echo mine | tee work/log work/best/old/weights home/ckpt";
    sandbox.run(files).has_code(0);
    sandbox.script("work/train", &format!("set -e\n{program}"));
    Some(sandbox)
}

/// A line that runs `commands` in `work`, as the root of new namespaces in which they may mount.
fn in_namespaces(sandbox: &Sandbox, commands: &str) -> String {
    fs::write(sandbox.path("commands"), format!("set -e; cd work\n{commands}")).unwrap();
    "unshare -Urm bash commands".to_owned()
}

fn scratch_folders(sandbox: &Sandbox) -> usize {
    let names = fs::read_dir(sandbox.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().starts_with("leaktop-views-")).count()
}

#[track_caller]
fn assert_untouched(sandbox: &Sandbox) {
    let listed = sandbox.run("find work home -type f | sort | xargs; cat work/log work/best/old/weights home/ckpt");
    let expected = "home/ckpt work/best/old/weights work/log work/train\nmine\nmine\nmine\n";
    assert_eq!(String::from_utf8_lossy(&listed.stdout), expected);
    assert_eq!(scratch_folders(sandbox), 0);
}

#[test]
fn each_lane_finds_the_files_as_they_were_on_every_mount_and_leaves_them_so() {
    let program = r#"
        for file in log "$TMPDIR/home/ckpt" /dev/shm/cache "../my disk/inner/data" ../mounted; do
            echo "$LEAKTOP_LANE" >> "$file"; echo $(cat "$file")
        done
        python3 -c 'import os; os.rename("best", "previous")'; rm -r previous; mkdir best; echo > /dev/null
        python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect("../service")'
        subject steps=5"#;
    for (user, data) in [("", ""), (UNPRIVILEGED, ""), (UNPRIVILEGED, "data")] {
        let Some(sandbox) = project(program) else { return };
        let _service = UnixListener::bind(sandbox.path("service")).unwrap();
        let commands = format!(
            r#"for disk in /dev/shm "../my disk" "../my disk/inner" {data}; do mkdir -p "$disk"; mount -t tmpfs none "$disk"; done
            echo mine | tee /dev/shm/cache "../my disk/inner/data" ../mounted > ../source; mount --bind ../source ../mounted
            {user} leaktop compare --fix auto --sequential -- ./train
            echo after: $(cat /dev/shm/cache "../my disk/inner/data" ../source)"#
        );
        let run = sandbox.run(&in_namespaces(&sandbox, &commands)).has_code(0).prints("after: mine mine mine\n");
        for lane in ["none", "auto"] {
            let printed = String::from_utf8_lossy(&run.stdout);
            assert_eq!(printed.matches(&format!("[{lane}] mine {lane}\n")).count(), 5, "{printed}{}", run.stderr);
            assert!(run.stderr.contains(&format!("{lane}: finished after 5 steps")), "{}", run.stderr);
        }
        assert_untouched(&sandbox);
    }
}

#[test]
fn a_lane_can_write_beneath_folders_of_other_owners() {
    let program = "for file in ../team/log ../users/me/ckpt; do echo new >> $file; echo $(cat $file); done";
    // Only root can give files away.
    let Some(sandbox) = project(program).filter(|_| geteuid().is_root()) else { return };
    let files = "mkdir -p team users/me; echo mine | tee team/log users/me/ckpt; chown 7:7 users; chgrp -R 7 team";
    sandbox.run(files).has_code(0);
    let run = sandbox.run("cd work; setpriv --bounding-set -sys_admin leaktop compare --fix auto -- ./train");
    assert_eq!(String::from_utf8_lossy(&run.stdout).matches("] mine new\n").count(), 4, "{}", run.stderr);
    assert_eq!([sandbox.text("team/log"), sandbox.text("users/me/ckpt")], ["mine\n"; 2]);
}

#[test]
fn without_namespaces_a_lane_works_in_a_copy_and_cannot_write_elsewhere() {
    let program = r#"
        echo "$LEAKTOP_LANE" >> "$1"; mv best previous; mktemp > /dev/null; echo $(cat log ../home/ckpt)
        for change in 'echo >> ../home/ckpt' 'truncate -s0 ../home/ckpt' 'rm ../home/ckpt' 'touch ../home/new'; do
            if sh -c "$change" 2> /dev/null; then exit 1; fi
        done
        subject steps=5"#;
    let Some(sandbox) = project(program) else { return };
    let line = in_namespaces(&sandbox, &format!("{NO_NAMESPACES}; leaktop compare -- ./train $PWD/log"));
    let run = sandbox.run(&line);
    if run.stderr.contains("Landlock is off") {
        return drop(run.has_code(2));
    }
    let run = run.has_code(0).logs("works in a copy").logs("detach: finished after 5 steps");
    run.prints("[none] mine none mine\n").prints("[detach] mine detach mine\n");
    assert_untouched(&sandbox);
}

#[test]
fn without_any_isolation_it_asks_or_refuses() {
    let Some(sandbox) = project("echo $LEAKTOP_LANE >> log; subject steps=5") else { return };
    // Landlock cannot protect a file in shared memory.
    let line = |options| {
        let compare = format!("leaktop compare --fix auto --sequential {options} -- ./train");
        in_namespaces(&sandbox, &format!("{NO_NAMESPACES}; touch /dev/shm/ckpt; {compare}"))
    };
    sandbox.run(&line("--report r.json")).has_code(2).logs("pass --in-place");
    assert_eq!(sandbox.terminal(&line("")).prints("[y/N]").press("\n").finish(), "2");
    assert_untouched(&sandbox);

    sandbox.run(&line("--in-place")).has_code(0).logs("on your real files");
    let mut terminal = sandbox.terminal(&line(""));
    terminal.prints("[y/N]").press("y\n").shows("auto");
    sandbox.holds("work/log", "mine\nnone\nauto\nnone\nauto\n");
}

#[test]
fn what_the_lanes_wrote_is_removed_even_if_the_viewer_is_killed() {
    let Some(sandbox) = project("echo new > log; subject until=never") else { return };
    let mut running = sandbox.start("cd work; leaktop compare --record ../r.jsonl -- ./train");
    sandbox.pids("r.jsonl", 3);
    assert_eq!(scratch_folders(&sandbox), 1);
    signal(running.pid(), Signal::KILL);
    running.finish();
    wait_for(|| (scratch_folders(&sandbox) == 0).then_some(()), || "the scratch folder stays".to_owned());

    // This is what stays if every process is killed.
    sandbox.run("mkdir -p leaktop-views-old/1; touch leaktop-views-old/lock; leaktop compare -- true");
    assert_untouched(&sandbox);
}

#[test]
fn a_background_upload_outlives_the_comparison_and_keeps_its_files() {
    let upload = "(while kill -0 $PPID 2> /dev/null; do sleep 0.1; done; sleep 0.3; echo uploaded $(cat log)) &";
    let Some(sandbox) = project(&format!("echo $LEAKTOP_LANE > log; subject steps=5\n{upload}")) else { return };
    let mut running = sandbox.start("cd work; leaktop compare --fix auto -- ./train");
    running.finish().has_code(0);
    running.says("uploaded none").says("uploaded auto");
    wait_for(|| (scratch_folders(&sandbox) == 0).then_some(()), || "the scratch folder stays".to_owned());
}
