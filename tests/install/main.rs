//! A stranger's program for `scripts/check-install.sh`: no scopes, and a leak that no scenario has.

use std::collections::HashMap;

use tch::nn::{self, Module, OptimizerConfig};
use tch::{Device, Kind, Tensor};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let monitor = leaktop::Monitor::start()?;
    tch::manual_seed(0);
    let variables = nn::VarStore::new(Device::Cpu);
    let encoder = nn::linear(variables.root() / "encoder", 16, 32, Default::default());
    let head = nn::linear(variables.root() / "head", 32, 3, Default::default());
    let mut optimizer = nn::Adam::default().build(&variables, 0.01)?;

    let (mut centres, mut last_loss) = (HashMap::new(), f64::NAN);
    for class in (0..3).cycle().take(400) {
        let features = encoder.forward(&(Tensor::randn([8, 16], (Kind::Float, Device::Cpu)) + class)).tanh();
        let loss = head.forward(&features).cross_entropy_for_logits(&Tensor::from_slice(&[class; 8]));
        optimizer.backward_step(&loss);
        let centre = centres.entry(class).or_insert_with(|| Tensor::zeros([32], (Kind::Float, Device::Cpu)));
        *centre = centre.lerp(&features.mean_dim(0, false, Kind::Float), 0.1); // The leak.
        last_loss = loss.double_value(&[]);
        monitor.step();
    }
    println!("{last_loss:?}, with CUDA linked: {}", tch::utils::has_cudart());
    monitor.finish()?;
    Ok(())
}
