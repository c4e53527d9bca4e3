//! The tch models that `leaktop demo` trains. Each is written as a user would write it, mistake included.
//!
//! This crate is internal. Programs depend on `leaktop`, whose API is the stable one.

mod data;
mod fold_graph;
mod full_validation;
mod healthy;
mod held_loss;
mod loss_sum;
mod metric_cycle;
mod modules_in_loop;
mod stored_outputs;

use leaktop_probe::Watch;
use tch::nn::{self, OptimizerConfig};
use tch::{Cuda, Device};

pub use self::full_validation::HOST_ROOM;

/// Runs one training step and records its loss. The caller marks the step's end.
pub type Trainer = Box<dyn FnMut(&Watch)>;

/// Where and from which seed a scenario trains.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// Where the model lives.
    pub device: Device,
    /// Decides the weights and the data.
    pub seed: u64,
}

/// A model and its training loop.
#[derive(Debug)]
pub struct Scenario {
    /// What `leaktop demo` calls it.
    pub name: &'static str,
    /// One line for `--list`.
    pub summary: &'static str,
    /// The scopes that its steps open.
    pub scopes: &'static [&'static str],
    /// Whether it fills its device within one step, so that the host must be given a limit.
    pub fills_memory: bool,
    build: fn(Device) -> Trainer,
}

/// Every scenario, the default first.
pub const ALL: &[Scenario] = &[
    stored_outputs::SCENARIO,
    loss_sum::SCENARIO,
    metric_cycle::SCENARIO,
    modules_in_loop::SCENARIO,
    held_loss::SCENARIO,
    fold_graph::SCENARIO,
    full_validation::SCENARIO,
    healthy::SCENARIO,
];

impl Scenario {
    /// Builds the model. Call it on the thread that will train, once the watch has started.
    pub fn trainer(&self, setup: &Setup) -> Trainer {
        tch::manual_seed(setup.seed as i64);
        // Models this small gain nothing from more threads, and the lanes of a comparison would fight over cores.
        tch::set_num_threads(1);
        // cuDNN's kernels need not give the same bits twice, and a comparison depends on that.
        Cuda::set_user_enabled_cudnn(false);
        (self.build)(setup.device)
    }
}

fn adam(variables: &nn::VarStore, learning_rate: f64) -> nn::Optimizer {
    nn::Adam::default().build(variables, learning_rate).expect("libtorch accepts Adam's default settings")
}
