//! Nothing leaks, although memory moves: Adam warms up, batches vary, and predictions are gathered and then dropped.

use tch::nn::{self, Module};
use tch::{Device, Tensor};

use crate::data::{CLASSES, Patterns};
use crate::{Scenario, Trainer, adam};

pub const SCENARIO: Scenario = Scenario {
    name: "healthy",
    summary: "Adam, varying batch sizes and validation that makes memory rise and fall; nothing leaks",
    scopes: &["train", "validate"],
    fills_memory: false,
    build,
};

const FEATURES: i64 = 128;
const BATCHES_PER_SCORE: usize = 25;

fn build(device: Device) -> Trainer {
    let variables = nn::VarStore::new(device);
    let model = nn::seq()
        .add(nn::linear(variables.root() / "hidden", FEATURES, 256, Default::default()))
        .add_fn(Tensor::relu)
        .add(nn::linear(variables.root() / "head", 256, CLASSES, Default::default()));
    let mut optimizer = adam(&variables, 1e-3);
    let data = Patterns::new(&[FEATURES], 3.0, device);
    let (mut predictions, mut answers) = (Vec::new(), Vec::new());
    let mut step = 0;

    Box::new(move |watch| {
        step += 1;
        let scope = watch.scope("train");
        let (features, labels) = data.batch(16 + step * 37 % 113);
        let loss = model.forward(&features).cross_entropy_for_logits(&labels);
        optimizer.backward_step(&loss);
        watch.scalar("loss", loss.double_value(&[]));
        drop(scope);

        let _scope = watch.scope("validate");
        let (features, labels) = data.batch(256);
        predictions.push(tch::no_grad(|| model.forward(&features)));
        answers.push(labels);
        if predictions.len() == BATCHES_PER_SCORE {
            let accuracy = Tensor::cat(&predictions, 0).accuracy_for_logits(&Tensor::cat(&answers, 0));
            watch.scalar("accuracy", accuracy.double_value(&[]));
            predictions.clear();
            answers.clear();
        }
    })
}
