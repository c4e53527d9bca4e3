//! The least that a tch program needs: `start`, `step` and `finish`. It has a leak for the monitor to find.

use tch::nn::{self, Module, OptimizerConfig};
use tch::{Device, Kind, Reduction, Tensor};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let monitor = leaktop::Monitor::start()?;

    let device = Device::cuda_if_available();
    let variables = nn::VarStore::new(device);
    let model = nn::linear(variables.root(), 256, 1, Default::default());
    let mut optimizer = nn::Sgd::default().build(&variables, 0.01)?;
    let mut total = Tensor::zeros([], (Kind::Float, device));
    for _ in 0..2_000 {
        let x = Tensor::randn([256, 256], (Kind::Float, device));
        let loss = model.forward(&x).mse_loss(&x.narrow(1, 0, 1), Reduction::Mean);
        optimizer.backward_step(&loss);
        total += &loss; // The leak: the total keeps the graph of every step.
        monitor.step();
    }
    println!("mean loss {:.4}", total.double_value(&[]) / 2_000.0);

    monitor.finish()?;
    Ok(())
}
