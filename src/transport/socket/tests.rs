//! The viewer's side of a socket, with scripted processes and a cgroup that is only a folder.

use std::fs;
use std::os::unix::net::UnixStream;

use leaktop_protocol::event::Sample;
use leaktop_protocol::job::Job;
use leaktop_protocol::peak::{Peak, Progress};
use leaktop_view::report;
use serde_json::Value;
use tempfile::TempDir;

use super::*;
use crate::options::Options;

/// One process that has connected, under the id 1.
fn connected() -> (Connections, UnixStream, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let mut connections = Connections::new(Intake::open(String::new(), Vec::new(), &Options::default()).unwrap());
    connections.listen(&folder.path().join("socket")).unwrap();
    let process = UnixStream::connect(folder.path().join("socket")).unwrap();
    connections.accept(0);
    connections.take(1, Event::Start(Start::default()));
    (connections, process, folder)
}

#[test]
fn a_kill_is_a_death_by_memory_only_if_the_cgroups_count_rose() {
    let report_after = |kills: u64| {
        let (mut connections, _process, cgroup) = connected();
        let count = |kills| fs::write(cgroup.path().join("memory.events"), format!("oom_kill {kills}\n")).unwrap();
        count(1);
        connections.sources[0].kills = KillCount::under(cgroup.path(), "0::/");
        connections.take(1, Event::Peak(Box::new(Peak { device: "cpu".into(), bytes: 900, ..Peak::default() })));
        connections.take(1, Event::Sample(Sample { step: 1, ..Sample::default() }));
        count(kills);
        connections.conclude(0, &End::new(Ending::Killed, Some("by SIGKILL".into())));
        let board = connections.intake.viewer.board.lock();
        (serde_json::from_str::<Value>(&report::json(&board)).unwrap(), board.headline().0)
    };
    assert_eq!(report_after(1).0["oom"], Value::Null);
    let (report, headline) = report_after(2);
    assert_eq!([&report["oom"]["kills"], &report["peak"]["bytes"]], [2, 900]);
    assert_eq!([&report["ended"], &report["oom"]["cause"]], ["killed", "step-too-large"]);
    assert!(headline.starts_with("OUT OF MEMORY"), "{headline}");
}

#[test]
fn a_busy_launcher_costs_nothing_and_a_first_step_that_piles_up_is_shown() {
    let (mut connections, _process, _folder) = connected();
    let progress = |passes| Event::Progress(Progress { step: 1, passes, device: "cpu".into(), ..Progress::default() });
    for _ in 0..100 {
        connections.take(1, Event::Job(Job::default()));
        connections.take(1, progress(None));
    }
    assert_eq!((connections.open[&1].run, connections.open[&1].early.len()), (None, 3));
    connections.take(1, progress(Some(5)));
    assert!(connections.intake.viewer.board.lock().runs[0].unusual_step().is_some());
}
