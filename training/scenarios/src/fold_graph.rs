//! Gradients are made with `create_graph`, so each leads back to its own parameter, and no fold's model is ever freed.

use tch::nn::{self, Module};
use tch::{Device, Kind, Tensor};

use crate::data::Patterns;
use crate::stored_outputs::conv_net;
use crate::{Scenario, Trainer, adam};

pub const SCENARIO: Scenario = Scenario {
    name: "fold-graph",
    summary: "a conv net per fold, whose gradients carry a graph back to their parameters",
    scopes: &["train", "gradients"],
    fills_memory: false,
    build,
};

const STEPS_PER_FOLD: u64 = 30;

struct Fold {
    model: nn::Sequential,
    parameters: Vec<Tensor>,
    optimizer: nn::Optimizer,
}

impl Fold {
    fn new(device: Device) -> Self {
        let variables = nn::VarStore::new(device);
        let model = conv_net(&variables.root());
        let parameters = variables.trainable_variables();
        // tch cannot assign a gradient, only write into one that backward has made.
        parameters.iter().for_each(|parameter| parameter.sum(Kind::Float).backward());
        Self { model, parameters, optimizer: adam(&variables, 1e-2) }
    }
}

fn build(device: Device) -> Trainer {
    let data = Patterns::new(&[1, 16, 16], 1.0, device);
    let mut fold = Fold::new(device);
    let mut steps = 0;

    Box::new(move |watch| {
        let scope = watch.scope("train");
        if steps == STEPS_PER_FOLD {
            (fold, steps) = (Fold::new(device), 0);
        }
        steps += 1;
        fold.parameters.iter_mut().for_each(Tensor::zero_grad);
        let (images, labels) = data.batch(32);
        let loss = fold.model.forward(&images).cross_entropy_for_logits(&labels);
        watch.scalar("loss", loss.double_value(&[]));
        drop(scope);

        let _scope = watch.scope("gradients");
        let gradients = Tensor::run_backward(&[&loss], &fold.parameters, true, true);
        for (parameter, gradient) in fold.parameters.iter().zip(&gradients) {
            parameter.grad().copy_(gradient);
        }
        fold.optimizer.step();
    })
}
