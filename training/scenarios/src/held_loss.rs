//! Both losses are kept in fields. That looks like a leak, but each assignment frees the graph before it.

use tch::nn::{self, Module, RNN};
use tch::{Device, Kind, Reduction, Tensor};

use crate::data::{self, Patterns};
use crate::{Scenario, Trainer, adam};

pub const SCENARIO: Scenario = Scenario {
    name: "held-loss",
    summary: "a sequence GAN that keeps each loss in a field; it looks like a leak, but is bounded",
    scopes: &["discriminator", "generator"],
    fills_memory: false,
    build,
};

const LENGTH: i64 = 6;
const FEATURES: i64 = 8;
const HIDDEN: i64 = 24;

/// Maps each position of a sequence to `outputs` numbers.
#[derive(Debug)]
struct Recurrent {
    cell: nn::GRU,
    head: nn::Linear,
}

impl Recurrent {
    fn new(path: &nn::Path, outputs: i64) -> Self {
        let cell = nn::gru(path / "cell", FEATURES, HIDDEN, Default::default());
        Self { cell, head: nn::linear(path / "head", HIDDEN, outputs, Default::default()) }
    }
}

impl Module for Recurrent {
    fn forward(&self, sequences: &Tensor) -> Tensor {
        self.head.forward(&self.cell.seq(sequences).0)
    }
}

struct Gan {
    generator: Recurrent,
    discriminator: Recurrent,
    generator_optimizer: nn::Optimizer,
    discriminator_optimizer: nn::Optimizer,
    generator_loss: Tensor,
    discriminator_loss: Tensor,
}

impl Gan {
    fn train_discriminator(&mut self, real: &Tensor, fake: &Tensor) {
        let doubt = (-self.discriminator.forward(real)).softplus();
        let credulity = self.discriminator.forward(&fake.detach()).softplus();
        self.discriminator_loss = (doubt + credulity).mean(Kind::Float);
        self.discriminator_optimizer.backward_step(&self.discriminator_loss);
    }

    fn train_generator(&mut self, real: &Tensor, fake: &Tensor) {
        let exposure = (-self.discriminator.forward(fake)).softplus().mean(Kind::Float);
        self.generator_loss = fake.mse_loss(real, Reduction::Mean) + exposure * 0.1;
        self.generator_optimizer.backward_step(&self.generator_loss);
    }
}

fn build(device: Device) -> Trainer {
    let (generating, discriminating) = (nn::VarStore::new(device), nn::VarStore::new(device));
    let mut gan = Gan {
        generator: Recurrent::new(&generating.root(), FEATURES),
        discriminator: Recurrent::new(&discriminating.root(), 1),
        generator_optimizer: adam(&generating, 5e-3),
        discriminator_optimizer: adam(&discriminating, 1e-3),
        generator_loss: Tensor::new(),
        discriminator_loss: Tensor::new(),
    };
    let data = Patterns::new(&[LENGTH, FEATURES], 0.1, device);

    Box::new(move |watch| {
        let scope = watch.scope("discriminator");
        let (real, _) = data.batch(32);
        let fake = gan.generator.forward(&(&real + data::noise(&real.size(), device) * 0.3));
        gan.train_discriminator(&real, &fake);
        drop(scope);

        let _scope = watch.scope("generator");
        gan.train_generator(&real, &fake);
        watch.scalar("loss", gan.generator_loss.double_value(&[]));
    })
}
