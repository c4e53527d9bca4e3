//! The other processes of a tch program.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use leaktop_protocol::finding::{Kind, NoteKind};
use leaktop_protocol::job::Role;

use crate::rig::{Rig, alone, parameter};

/// A shell that holds some megabytes until its input is closed.
fn helper() -> Child {
    let script = "kept=$(head -c 4000000 /dev/zero | tr '\\0' x); read line";
    Command::new("/bin/sh").args(["-c", script]).stdin(Stdio::piped()).spawn().expect("a shell")
}

fn end(mut helper: Child) {
    // This closes its input.
    helper.wait().expect("its end");
}

#[test]
fn children_that_pile_up_are_a_finding_and_those_that_are_replaced_are_none() {
    let _alone = alone();
    for piles_up in [false, true] {
        let (mut rig, weight, mut helpers) = (Rig::start(), parameter(4), Vec::new());
        rig.train(400, |_, step| {
            if step % 16 == 0 {
                helpers.pop_if(|_| !piles_up).into_iter().for_each(end);
                helpers.push(helper());
            }
            weight.sum(tch::Kind::Float).backward();
            std::thread::sleep(Duration::from_millis(3));
        });
        let diagnosis = rig.finish().diagnosis;
        helpers.into_iter().for_each(end);
        let found: Vec<_> = diagnosis.findings.iter().map(|finding| (finding.kind, finding.process)).collect();
        assert_eq!(found, piles_up.then_some((Kind::HostGrowth, Role::Child)).as_slice(), "{diagnosis:#?}");
        assert!(diagnosis.findings.iter().all(|finding| finding.change.contains("wait()")));
        assert_eq!(diagnosis.notes.iter().any(|note| note.kind == NoteKind::Descriptors), piles_up);
    }
}
