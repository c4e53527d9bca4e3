//! Small graphs whose tensors, bytes and nodes are worked out from the operations.

use tch::{Device, Kind, Tensor};

use crate::rig::{FLOATS, Rig, alone, parameter};

#[test]
fn a_graph_is_counted_until_its_last_variable_goes() {
    let _alone = alone();
    let mut rig = Rig::start();
    let weight = parameter(100);
    assert_eq!(rig.counts(), (1, 400, 0));

    // mul saves both inputs, and exp its result. Nodes: the accumulator, mul, exp and sum.
    let loss = (&weight * Tensor::ones([100], FLOATS)).exp().sum(Kind::Float);
    assert_eq!(rig.counts(), (3, 400 + 400 + 400 + 4, 4));

    // Backward releases what was saved, and adds the gradient.
    loss.backward();
    let sample = rig.step();
    assert_eq!((sample.tensors, sample.bytes, sample.nodes, sample.backward_nodes), (3, 400 + 4 + 400, 4, 4));

    drop(loss);
    assert_eq!(rig.counts(), (2, 800, 0));
    drop(weight);
    assert_eq!(rig.counts(), (0, 0, 0));
}

#[test]
fn a_graph_that_no_variable_reaches_is_counted() {
    let _alone = alone();
    let mut rig = Rig::start();
    let weight = parameter(10);
    let mut doubled = &weight + &weight;
    doubled += doubled.sin();
    drop(doubled);
    // sin saved the tensor that its result was added into. Nodes: the accumulator, add, sin and the in-place add.
    assert_eq!(rig.counts(), (2, 80, 4));
}

#[test]
fn views_share_one_storage_and_pin_it() {
    let _alone = alone();
    let mut rig = Rig::start();
    let whole = Tensor::zeros([1000], FLOATS);
    let (part, alias) = (whole.narrow(0, 0, 1), whole.detach());
    assert_eq!(rig.counts(), (3, 4000, 0));
    drop((whole, alias));
    assert_eq!(rig.counts(), (2, 4000, 0), "a view keeps its base");
    drop(part);
    assert_eq!(rig.counts(), (0, 0, 0));
}

#[test]
fn a_storage_that_is_resized_in_place_is_followed() {
    let _alone = alone();
    let mut rig = Rig::start();
    let mut buffer = Tensor::zeros([10], FLOATS);
    rig.train(20, |_, _| {});
    let _ = buffer.resize_([1000]);
    assert_eq!(rig.counts(), (1, 4000, 0));
}

#[test]
fn a_sparse_tensor_has_the_bytes_of_its_indices_and_values() {
    let _alone = alone();
    let mut rig = Rig::start();
    let _sparse = Tensor::eye(100, FLOATS).to_sparse_sparse_dim(2);
    assert_eq!(rig.step().bytes, 2 * 100 * 8 + 100 * 4);
}

#[test]
fn tensors_from_before_the_monitor_are_adopted_when_used() {
    let _alone = alone();
    let (used, _unused) = (Tensor::zeros([100], FLOATS), Tensor::zeros([7], FLOATS));
    let mut rig = Rig::start();
    drop(used.sum(Kind::Float));
    assert_eq!(rig.counts(), (1, 400, 0));
}

#[test]
fn each_scope_has_its_own_share() {
    let _alone = alone();
    let mut rig = Rig::start();
    let made_in = |name, make: &dyn Fn() -> Tensor| {
        let _scope = rig.watch.scope(name);
        make()
    };
    let weight = made_in("build", &|| parameter(10));
    let _output = made_in("forward", &|| weight.relu().to_kind(Kind::Double));
    let sample = rig.step();
    rig.finish();
    let share = |name: &str| {
        let own = sample.sites.iter().filter(|row| rig.run().sites[&row.site].scopes == [name]);
        own.fold((0, 0, 0), |sum, row| (sum.0 + row.tensors, sum.1 + row.bytes, sum.2 + row.nodes))
    };
    assert_eq!(share("build"), (1, 40, 0));
    assert_eq!(share("forward"), (1, 40 + 80, 3), "relu saved its result");
    assert_eq!(
        sample.devices.iter().map(|device| (&*device.name, device.tensor_bytes)).collect::<Vec<_>>(),
        [("cpu", 160)]
    );
}

#[test]
fn the_death_of_many_old_objects_shows_at_once() {
    let _alone = alone();
    let mut rig = Rig::start();
    let kept: Vec<_> = (0..20_000).map(|_| Tensor::empty([1], (Kind::Uint8, Device::Cpu))).collect();
    rig.train(12, |_, _| {});
    assert_eq!(rig.counts(), (20_000, 20_000, 0));
    drop(kept);
    assert_eq!(rig.counts(), (0, 0, 0));
}

#[test]
fn a_lone_death_among_many_old_objects_shows_within_the_stated_lag() {
    let _alone = alone();
    let mut rig = Rig::start();
    let mut kept: Vec<_> = (0..20_000).map(|_| Tensor::empty([1], (Kind::Uint8, Device::Cpu))).collect();
    rig.train(12, |_, _| {});
    for (left, checked_per_step) in [(19_999, 128), (19_998, 2_048)] {
        drop(kept.swap_remove(7));
        let lag = (1..=20_000_u64.div_ceil(checked_per_step)).find(|_| rig.counts() == (left, left, 0));
        assert!(lag.is_some(), "{left}");
    }
}
