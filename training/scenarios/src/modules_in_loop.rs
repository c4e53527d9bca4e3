//! Each layer's patch discriminator and its optimizer are built anew on every step. Only the first ones are ever used.

use tch::nn::{self, Module};
use tch::{Device, Kind, Tensor};

use crate::data::{CLASSES, Patterns};
use crate::{Scenario, Trainer, adam};

pub const SCENARIO: Scenario = Scenario {
    name: "modules-in-loop",
    summary: "an encoder with a patch discriminator and optimizer per layer, built anew on every step",
    scopes: &["train", "critics"],
    fills_memory: false,
    build,
};

const CHANNELS: [i64; 3] = [1, 16, 32];

/// Tells a layer's features from noise, patch by patch.
struct Critic {
    patches: nn::Conv2D,
    optimizer: nn::Optimizer,
}

impl Critic {
    fn new(channels: i64, device: Device) -> Self {
        let variables = nn::VarStore::new(device);
        let patches = nn::conv2d(variables.root(), channels, 32, 3, Default::default());
        Self { patches, optimizer: adam(&variables, 1e-3) }
    }

    fn train(&mut self, features: &Tensor) {
        let real = (-self.patches.forward(features)).softplus().mean(Kind::Float);
        let fake = self.patches.forward(&features.randn_like()).softplus().mean(Kind::Float);
        self.optimizer.backward_step(&(real + fake));
    }
}

fn build(device: Device) -> Trainer {
    let variables = nn::VarStore::new(device);
    let halving = nn::ConvConfig { stride: 2, padding: 1, ..Default::default() };
    let layer = |index: usize| nn::conv2d(variables.root() / index, CHANNELS[index], CHANNELS[index + 1], 3, halving);
    let layers = [layer(0), layer(1)];
    let head = nn::linear(variables.root() / "head", CHANNELS[2] * 4 * 4, CLASSES, Default::default());
    let mut optimizer = adam(&variables, 3e-3);
    let data = Patterns::new(&[1, 16, 16], 2.0, device);
    let mut critics = Vec::new();

    Box::new(move |watch| {
        let scope = watch.scope("train");
        let (images, labels) = data.batch(16);
        let shallow = layers[0].forward(&images).relu();
        let deep = layers[1].forward(&shallow).relu();
        let loss = head.forward(&deep.flat_view()).cross_entropy_for_logits(&labels);
        optimizer.backward_step(&loss);
        watch.scalar("loss", loss.double_value(&[]));
        drop(scope);

        let _scope = watch.scope("critics");
        for (level, features) in [shallow, deep].iter().enumerate() {
            critics.push(Critic::new(features.size()[1], device));
            critics[level].train(&features.detach());
        }
    })
}
