//! Several threads make and drop graphs at once.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use leaktop_probe::{Runtime, Watch};
use leaktop_protocol::command::Command;
use leaktop_protocol::command::FixKind::{Detach, NoGrad};
use leaktop_protocol::event::End;
use leaktop_protocol::site::Place;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use tch::{Kind, Tensor};

use crate::rig::{FLOATS, Rig, alone, parameter};

fn seeded(seed: u8) -> impl FnMut(u32) -> u32 {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
    move |bound| random.next_u32() % bound
}

#[test]
fn no_grad_acts_on_the_thread_that_runs_the_site() {
    let _alone = alone();
    let mut rig = Rig::with_fixes(&["no_grad:worker@1"]);
    rig.step();
    let work = || {
        let weight = parameter(4);
        let inside = (rig.watch.scope("worker"), weight.exp()).1;
        (inside.requires_grad(), weight.exp().requires_grad())
    };
    assert_eq!(thread::scope(|threads| threads.spawn(work).join().unwrap()), (false, true));
}

#[test]
fn toggles_at_random_among_busy_threads_corrupt_no_count() {
    let _alone = alone();
    let (watch, link) = Watch::start(Runtime::linked(), Default::default()).unwrap();
    let is_done = AtomicBool::new(false);
    let work = |seed| {
        let (mut random, weight) = (seeded(seed), parameter(16));
        let (mut kept, mut total) = (Vec::new(), Tensor::zeros([16], FLOATS));
        while !is_done.load(Relaxed) {
            let _scope = watch.scope(["a", "b", "c"][random(3) as usize]);
            match random(16) {
                0 => (kept, total) = (Vec::new(), Tensor::zeros([16], FLOATS)),
                // A fix may have left the loss without a graph.
                1..4 => drop(weight.sin().sum(Kind::Float).f_backward()),
                4..8 => total = &total * 0.5 + &weight,
                8..12 => kept.push(weight.exp().narrow(0, 1, 4)),
                _ => kept.push(weight.tanh().square()),
            }
            if random(200) == 0 {
                watch.step();
            }
        }
        Tensor::zeros([5], FLOATS)
    };
    let survivors: Vec<_> = thread::scope(|threads| {
        let workers: Vec<_> = (1..=3).map(|seed| threads.spawn(move || work(seed))).collect();
        let mut random = seeded(0);
        for _ in 0..400 {
            let (fix, site) = ([Detach, NoGrad][random(2) as usize], ["a", "b", "c"][random(3) as usize]);
            let sites = vec![Place::parse(site)];
            let command = Command::Fix { id: 0, fix, sites, on: random(2) == 0, insist: true };
            link.commands.send(command).unwrap();
            watch.step();
            link.events.drain();
            thread::sleep(Duration::from_millis(2));
        }
        is_done.store(true, Relaxed);
        workers.into_iter().map(|worker| worker.join().unwrap()).collect()
    });
    watch.step();
    let summary = watch.finish(End::default());
    let last = summary.last.unwrap();
    assert_eq!((last.tensors, last.bytes, last.nodes), (survivors.len() as u64, 3 * 20, 0));
    assert!(summary.diagnosis.fixes.iter().any(|trial| trial.reclaimed_nodes > 0), "the toggles had work to do");
}

#[test]
fn a_second_watch_is_refused_and_the_first_goes_on() {
    let _alone = alone();
    let mut rig = Rig::start();
    assert!(Watch::start(Runtime::linked(), Default::default()).is_err());
    let _tensor = Tensor::zeros([1], FLOATS);
    assert_eq!(rig.counts(), (1, 4, 0));
}
