//! Validation runs with grad mode on, and its outputs are kept for a later look.

use tch::nn::{self, Module};
use tch::{Device, Tensor};

use crate::data::{CLASSES, Patterns};
use crate::{Scenario, Trainer, adam};

pub const SCENARIO: Scenario = Scenario {
    name: "stored-outputs",
    summary: "a conv classifier whose validation outputs are kept with their graphs",
    scopes: &["train", "validate"],
    fills_memory: false,
    build,
};

/// Classifies images of 16 by 16 pixels.
pub fn conv_net(path: &nn::Path) -> nn::Sequential {
    let same = nn::ConvConfig { padding: 1, ..Default::default() };
    nn::seq()
        .add(nn::conv2d(path / "conv1", 1, 12, 3, same))
        .add_fn(|x| x.relu().avg_pool2d_default(2))
        .add(nn::conv2d(path / "conv2", 12, 16, 3, same))
        .add_fn(|x| x.relu().avg_pool2d_default(2).flat_view())
        .add(nn::linear(path / "head", 16 * 4 * 4, CLASSES, Default::default()))
}

fn build(device: Device) -> Trainer {
    let variables = nn::VarStore::new(device);
    let model = conv_net(&variables.root());
    let mut optimizer = adam(&variables, 3e-3);
    let data = Patterns::new(&[1, 16, 16], 2.0, device);
    let mut outputs: Vec<Tensor> = Vec::new();

    Box::new(move |watch| {
        {
            let _scope = watch.scope("train");
            let (images, labels) = data.batch(32);
            let loss = model.forward(&images).cross_entropy_for_logits(&labels);
            optimizer.backward_step(&loss);
            watch.scalar("loss", loss.double_value(&[]));
        }
        let _scope = watch.scope("validate");
        let (images, _) = data.batch(96);
        outputs.push(model.forward(&images));
    })
}
