//! The accuracy code writes `max + 1` into the very distances that `max` has saved for backward.

use tch::nn::{self, Module};
use tch::{Device, Kind, Tensor};

use crate::data::{CLASSES, Patterns};
use crate::{Scenario, Trainer, adam};

pub const SCENARIO: Scenario = Scenario {
    name: "metric-cycle",
    summary: "a transformer whose accuracy code writes in place into a tensor that max saved for backward",
    scopes: &["train", "accuracy"],
    fills_memory: false,
    build,
};

const TOKENS: i64 = 8;
const WIDTH: i64 = 32;

/// One encoder block, and the mean over its tokens.
#[derive(Debug)]
struct Transformer {
    queries_keys_values: nn::Linear,
    attention_norm: nn::LayerNorm,
    widen: nn::Linear,
    narrow: nn::Linear,
    output_norm: nn::LayerNorm,
}

impl Transformer {
    fn new(path: &nn::Path) -> Self {
        Self {
            queries_keys_values: nn::linear(path / "attention", WIDTH, 3 * WIDTH, Default::default()),
            attention_norm: nn::layer_norm(path / "attention_norm", vec![WIDTH], Default::default()),
            widen: nn::linear(path / "widen", WIDTH, 2 * WIDTH, Default::default()),
            narrow: nn::linear(path / "narrow", 2 * WIDTH, WIDTH, Default::default()),
            output_norm: nn::layer_norm(path / "output_norm", vec![WIDTH], Default::default()),
        }
    }
}

impl Module for Transformer {
    fn forward(&self, tokens: &Tensor) -> Tensor {
        let parts = tokens.apply(&self.queries_keys_values).chunk(3, -1);
        let scores = parts[0].matmul(&parts[1].transpose(1, 2)) / (WIDTH as f64).sqrt();
        let attended = (tokens + scores.softmax(-1, Kind::Float).matmul(&parts[2])).apply(&self.attention_norm);
        let mixed = &attended + attended.apply(&self.widen).relu().apply(&self.narrow);
        mixed.apply(&self.output_norm).mean_dim(1, false, Kind::Float)
    }
}

/// The share of examples whose nearest neighbour has their label.
fn accuracy(embeddings: &Tensor, labels: &Tensor) -> f64 {
    let mut distances = (embeddings.unsqueeze(0) - embeddings.unsqueeze(1)).square().sum_dim_intlist(2, false, None);
    let own = Tensor::arange(labels.size()[0], (Kind::Int64, labels.device()));
    let _ = distances.index_put_(&[Some(&own), Some(&own)], &(distances.max() + 1.0), false);
    let nearest = distances.argmin(1, false);
    labels.index_select(0, &nearest).eq_tensor(labels).mean(Kind::Float).double_value(&[])
}

fn build(device: Device) -> Trainer {
    let variables = nn::VarStore::new(device);
    let model = Transformer::new(&variables.root());
    let head = nn::linear(variables.root() / "head", WIDTH, CLASSES, Default::default());
    let mut optimizer = adam(&variables, 3e-3);
    let data = Patterns::new(&[TOKENS, WIDTH], 1.5, device);

    Box::new(move |watch| {
        let scope = watch.scope("train");
        let (tokens, labels) = data.batch(48);
        let embeddings = model.forward(&tokens);
        let loss = head.forward(&embeddings).cross_entropy_for_logits(&labels);
        optimizer.backward_step(&loss);
        watch.scalar("loss", loss.double_value(&[]));
        drop(scope);

        let _scope = watch.scope("accuracy");
        watch.scalar("accuracy", accuracy(&embeddings, &labels));
    })
}
