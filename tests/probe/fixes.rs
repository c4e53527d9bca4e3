//! Switching fixes, and the care taken that they leave training as it is.

use leaktop_probe::Watch;
use leaktop_protocol::command::FixKind::{Detach, NoGrad};
use leaktop_protocol::event::{End, Ending};
use leaktop_protocol::failure::{Error, ErrorType};
use leaktop_protocol::finding::Outcome;
use tch::{Kind, Tensor};

use crate::rig::{FLOATS, Rig, alone, parameter};

fn in_scope<T>(watch: &Watch, name: &str, body: impl FnOnce() -> T) -> T {
    let _scope = watch.scope(name);
    body()
}

#[test]
fn each_toggle_opens_a_segment_and_detach_says_what_it_reclaimed() {
    let _alone = alone();
    let (weight, mut kept) = (parameter(1000), Vec::new());
    let mut rig = Rig::start();
    let mut body = |watch: &Watch, _| kept.push(in_scope(watch, "keep", || weight.exp().sum(Kind::Float)));
    let [.., diagnosis] = [(false, 59), (true, 30), (false, 11)].map(|(on, steps)| {
        rig.switch(Detach, "keep", on, true);
        rig.train(steps, &mut body)
    });

    let trial = &diagnosis.fixes[0];
    assert_eq!((trial.step, trial.until_step, trial.outcome), (60, Some(90), Outcome::Stopped));
    assert_eq!((trial.reclaimed_bytes, trial.reclaimed_nodes), (60 * 4000, 60 * 2 + 1));
    assert_eq!((trial.growth_before.unwrap().nodes, trial.growth_after.unwrap().nodes), (2.0, 0.0));
    assert!(trial.reason.as_ref().unwrap().contains("tensors without a graph still accumulate"));
    assert_eq!(rig.step().nodes, 10 * 2 + 1, "it leaks again once the fix is off");
}

#[test]
fn a_fix_of_one_of_two_lines_is_called_incomplete() {
    let _alone = alone();
    let weight = parameter(4);
    let (mut first, mut second) = (Tensor::zeros([4], FLOATS), Tensor::zeros([4], FLOATS));
    let mut rig = Rig::with_fixes(&["detach:first@60"]);
    let diagnosis = rig.train(100, |watch, _| {
        let value = weight.exp();
        in_scope(watch, "first", || first += &value);
        in_scope(watch, "second", || second += &value);
    });
    assert_eq!(diagnosis.fixes[0].outcome, Outcome::Reduced);
}

#[test]
fn no_grad_on_what_feeds_the_loss_is_refused_unless_the_user_insists() {
    let _alone = alone();
    let (weight, bias) = (parameter(4), parameter(4));
    let mut rig = Rig::start();
    let body = |watch: &Watch, _| (in_scope(watch, "forward", || weight.exp()) + &bias).sum(Kind::Float).backward();
    rig.switch(NoGrad, "forward", true, false);
    let refused = &rig.train(3, body).fixes[0];
    assert_eq!(refused.outcome, Outcome::Refused);
    assert!(refused.reason.as_ref().unwrap().contains("feeds the loss"));

    rig.switch(NoGrad, "forward", true, true);
    rig.train(1, body);
    let gradient = weight.grad().copy();
    assert!(rig.train(3, body).fixes[1].is_on());
    assert!(weight.grad().equal(&gradient), "no more gradient arrives");
    let insisted = &rig.train(30, body).fixes[1];
    assert_eq!((insisted.outcome, insisted.insisted), (Outcome::ChangedTraining, true), "no later trial hides it");
    assert!(rig.run().warnings[0].contains("TRAINING HAS CHANGED"), "{:?}", rig.run().warnings);
}

#[test]
fn detach_of_what_a_later_backward_needs_is_refused() {
    let _alone = alone();
    let (weight, mut state) = (parameter(4), Tensor::zeros([4], FLOATS));
    let mut rig = Rig::with_fixes(&["detach:carry@10", "auto"]);
    let diagnosis = rig.train(70, |watch, _| {
        state = in_scope(watch, "carry", || &state + &weight);
        state.sum(Kind::Float).backward();
    });
    let outcomes: Vec<_> = diagnosis.fixes.iter().map(|trial| trial.outcome).collect();
    assert_eq!(outcomes, [Outcome::Refused]);
    assert!(diagnosis.findings[0].fixes.is_empty());
    assert_eq!(weight.grad().double_value(&[0]), f64::from(70 * 71 / 2));
}

#[test]
fn a_cut_that_turns_out_to_matter_is_announced_and_switched_off() {
    let _alone = alone();
    let (weight, bias, mut total) = (parameter(4), parameter(4), Tensor::zeros([4], FLOATS));
    let mut rig = Rig::with_fixes(&["detach:sum@2"]);
    let diagnosis = rig.train(12, |watch, step| {
        total = in_scope(watch, "sum", || &total + &weight);
        if step == 10 {
            (&total + &bias).sum(Kind::Float).backward();
        }
    });
    assert_eq!((diagnosis.fixes[0].outcome, diagnosis.fixes[0].until_step), (Outcome::ChangedTraining, Some(10)));
    assert!(rig.run().warnings[0].contains("TRAINING HAS CHANGED: backward in step 11"), "{:?}", rig.run().warnings);
}

#[test]
fn auto_and_a_key_leave_an_episode_alone_while_another_model_trains() {
    let _alone = alone();
    let (actor, critic, mut episode) = (parameter(4), parameter(4), Vec::new());
    let mut rig = Rig::with_fixes(&["auto"]);
    let mut body = |watch: &Watch, _| {
        episode.push(in_scope(watch, "act", || actor.sum(Kind::Float)));
        critic.square().sum(Kind::Float).backward();
        tch::no_grad(|| _ = critic.shallow_clone().g_sub_(&(critic.grad() * 0.001)));
    };
    assert_eq!(rig.train(150, &mut body).fixes, []);
    rig.switch(Detach, "act", true, false);
    let refused = &rig.train(1, &mut body).fixes[0];
    assert!(refused.reason.as_ref().unwrap().contains("not yet proven"), "{refused:?}");
    Tensor::stack(&episode, 0).sum(Kind::Float).backward();
    assert_eq!(actor.grad().double_value(&[0]), 151.0);
}

#[test]
fn a_backward_that_panics_for_want_of_a_history_is_announced() {
    let _alone = alone();
    let weight = parameter(4);
    let mut rig = Rig::with_fixes(&["detach:keep@1"]);
    let kept = in_scope(&rig.watch, "keep", || weight.sum(Kind::Float));
    rig.train(2, |_, _| {});
    let error = Error { kind: ErrorType::Other, is_native: true, text: kept.f_backward().unwrap_err().to_string() };
    rig.watch.finish(End { errors: vec![error], ..End::new(Ending::Failed, None) });
    rig.finish();
    assert!(rig.run().warnings[0].contains("TRAINING HAS CHANGED"), "{:?}", rig.run().warnings);
}

#[test]
fn detach_frees_what_a_view_holds_and_keeps_its_values() {
    let _alone = alone();
    let weight = parameter(100);
    let mut rig = Rig::with_fixes(&["detach:keep@1"]);
    let view = in_scope(&rig.watch, "keep", || weight.exp().narrow(0, 0, 3));
    rig.step();
    assert_eq!(rig.step().nodes, 0);
    assert!(!view.requires_grad() && view.equal(&weight.exp().narrow(0, 0, 3)));
}

#[test]
fn detaching_a_chain_of_a_million_nodes_does_not_overflow_the_stack() {
    let _alone = alone();
    let weight = parameter(1);
    let mut rig = Rig::start();
    let mut total = weight.exp();
    // The product saves the tensor before it, so the chain runs through tensors as well as nodes.
    rig.train(10, |watch, _| in_scope(watch, "chain", || (0..50_000).for_each(|_| total = &total * &weight + &weight)));
    assert!(rig.step().nodes > 1_000_000);
    rig.switch(Detach, "chain", true, true);
    rig.step();
    assert_eq!(rig.step().nodes, 0);
}

#[test]
fn a_site_that_never_runs_gets_a_warning_that_lists_those_that_do() {
    let _alone = alone();
    let mut rig = Rig::with_fixes(&["detach:valdiate@2"]);
    rig.train(3, |watch, _| drop(in_scope(watch, "validate", || Tensor::zeros([1], FLOATS))));
    assert!(rig.run().warnings[0].contains("lines that have run are: validate"), "{:?}", rig.run().warnings);
}
