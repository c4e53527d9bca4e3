//! Each signal reaches the program as often as it would with no viewer.

use rustix::process::Signal;

use crate::support::{BOTH_WAYS, Sandbox, children, signal, signal_group};

/// Notes each signal in the file `got`. SIGUSR2 goes last through the viewer, so all copies of others come before it.
const COUNTER: &str = r#"for s in HUP TERM USR1 ALRM XCPU; do trap "echo $s >> got" $s; done; trap 'exit 0' USR2
echo $$ > pid; while :; do sleep 0.05 & wait; done"#;

fn counter() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.script("counter", COUNTER);
    sandbox
}

#[test]
fn a_signal_to_the_group_or_to_the_viewer_alone_arrives_once() {
    let sandbox = counter();
    let mut running = sandbox.start("ulimit -c 0; leaktop run -- ./counter");
    sandbox.text("pid");
    let mut expected = String::new();
    for (send, sent, name) in [
        (signal_group as fn(u32, Signal), Signal::USR1, "USR1"),
        (signal, Signal::ALARM, "ALRM"),
        (signal, Signal::USR1, "USR1"),
        (signal_group, Signal::TERM, "TERM"),
        (signal, Signal::XCPU, "XCPU"),
        (signal_group, Signal::HUP, "HUP"),
    ] {
        send(running.pid(), sent);
        expected += &format!("{name}\n");
        sandbox.holds("got", &expected);
    }
    signal(running.pid(), Signal::USR2);
    running.finish();
    assert_eq!(sandbox.text("got"), expected);
}

#[test]
fn a_program_that_has_left_the_group_gets_the_groups_signal_from_the_viewer() {
    let sandbox = counter();
    let mut running = sandbox.start("leaktop run -- setsid ./counter");
    sandbox.text("pid");
    signal_group(running.pid(), Signal::USR1);
    sandbox.holds("got", "USR1\n");
    signal(running.pid(), Signal::USR2);
    running.finish();
    assert_eq!(sandbox.text("got"), "USR1\n");
}

#[test]
fn under_the_screen_a_signal_to_every_process_or_to_the_viewers_group_arrives_once() {
    let sandbox = counter();
    let mut terminal = sandbox.terminal("leaktop run -- ./counter");
    sandbox.text("pid");
    // As Slurm does. The viewer comes last, so that a slow test is not taken for a signal to it alone.
    children(terminal.pid()).into_iter().chain([terminal.pid()]).for_each(|pid| signal(pid, Signal::USR1));
    sandbox.holds("got", "USR1\n");
    signal_group(terminal.pid(), Signal::ALARM);
    sandbox.holds("got", "USR1\nALRM\n");
    signal(terminal.pid(), Signal::USR2);
    terminal.shows("FINISHED").press("q").finish();
    assert_eq!(sandbox.text("got"), "USR1\nALRM\n");
}

#[test]
fn the_program_starts_with_no_signal_blocked() {
    Sandbox::new().run("leaktop run -- grep SigBlk /proc/self/status").prints("0000000000000000");
}

#[test]
fn our_threads_leave_a_blocked_signal_to_the_programs_sigwait() {
    for command in BOTH_WAYS {
        let sandbox = Sandbox::new();
        let mut terminal = sandbox.terminal(&format!("{command} does=sigwait"));
        assert_eq!(terminal.shows("FINISHED").press("q").prints("took signal 15").finish(), "0");
    }
}
