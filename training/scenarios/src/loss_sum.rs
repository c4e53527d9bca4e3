//! The loss is detached, made a leaf again and added to two totals. The autoencoder never learns, and the totals leak.

use tch::nn::{self, Module};
use tch::{Device, Kind, Reduction, Tensor};

use crate::data::{self, CLASSES, Patterns};
use crate::{Scenario, Trainer, adam};

pub const SCENARIO: Scenario = Scenario {
    name: "loss-sum",
    summary: "a VAE with an adversary; the loss is detached, set to require grad and added to two totals",
    scopes: &["autoencoder", "adversary", "totals"],
    fills_memory: false,
    build,
};

const FEATURES: i64 = 96;
const LATENT: i64 = 16;

fn two_layers(path: &nn::Path, inputs: i64, outputs: i64) -> nn::Sequential {
    nn::seq().add(nn::linear(path / "hidden", inputs, 64, Default::default())).add_fn(Tensor::relu).add(nn::linear(
        path / "out",
        64,
        outputs,
        Default::default(),
    ))
}

fn build(device: Device) -> Trainer {
    let (autoencoder, opponent) = (nn::VarStore::new(device), nn::VarStore::new(device));
    let encoder = two_layers(&(autoencoder.root() / "encoder"), FEATURES, 2 * LATENT);
    let decoder = two_layers(&(autoencoder.root() / "decoder"), LATENT, FEATURES);
    let adversary = two_layers(&opponent.root(), LATENT, CLASSES);
    let (mut autoencoder_optimizer, mut adversary_optimizer) = (adam(&autoencoder, 1e-3), adam(&opponent, 5e-3));
    let data = Patterns::new(&[FEATURES], 0.5, device);
    let mut subject_total = Tensor::zeros([], (Kind::Float, device));
    let mut run_total = Tensor::zeros([], (Kind::Float, device));

    Box::new(move |watch| {
        let scope = watch.scope("autoencoder");
        let (signals, subjects) = data.batch(64);
        let encoded = encoder.forward(&signals).chunk(2, 1);
        let (mean, log_variance) = (&encoded[0], &encoded[1]);
        let latent = mean + (log_variance * 0.5).exp() * data::noise(&mean.size(), device);
        let error = decoder.forward(&latent).mse_loss(&signals, Reduction::Mean);
        let divergence = (mean.square() + log_variance.exp() - log_variance - 1.0).mean(Kind::Float);
        let confusion = adversary.forward(&latent).cross_entropy_for_logits(&subjects);
        let loss = (error + divergence * 0.1 - confusion * 0.1).detach().set_requires_grad(true);
        autoencoder_optimizer.backward_step(&loss);
        drop(scope);

        let scope = watch.scope("adversary");
        let adversary_loss = adversary.forward(&mean.detach()).cross_entropy_for_logits(&subjects);
        adversary_optimizer.backward_step(&adversary_loss);
        drop(scope);

        let _scope = watch.scope("totals");
        subject_total += &loss;
        run_total += &loss;
        watch.scalar("loss", loss.double_value(&[]));
        watch.scalar("adversary", adversary_loss.double_value(&[]));
    })
}
