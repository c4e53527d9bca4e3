//! Scopes name the parts of a step, for the screen and for fixes. Try `LEAKTOP_FIX=no_grad:validate@100`.

use tch::nn::{self, Module, OptimizerConfig};
use tch::{Device, Kind, Reduction, Tensor};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let monitor = leaktop::Monitor::start()?;

    tch::manual_seed(0);
    let device = Device::cuda_if_available();
    let variables = nn::VarStore::new(device);
    let model = nn::seq()
        .add(nn::linear(variables.root() / "hidden", 16, 256, Default::default()))
        .add_fn(Tensor::relu)
        .add(nn::linear(variables.root() / "out", 256, 1, Default::default()));
    let mut optimizer = nn::Adam::default().build(&variables, 0.003)?;
    let batch = || {
        let x = Tensor::randn([128, 16], (Kind::Float, device));
        (x.narrow(1, 0, 1).sin(), x)
    };

    let mut predictions = Vec::new();
    for _ in 0..1_000 {
        {
            let _scope = monitor.scope("train");
            let (y, x) = batch();
            let loss = model.forward(&x).mse_loss(&y, Reduction::Mean);
            optimizer.backward_step(&loss);
            monitor.scalar("loss", loss.double_value(&[]));
        }
        {
            let _scope = monitor.scope("validate");
            predictions.push(model.forward(&batch().1)); // The leak: each prediction keeps its graph.
        }
        monitor.step();
    }

    let report = monitor.finish()?;
    println!("{} predictions kept, verdict {:?}", predictions.len(), report.verdict);
    Ok(())
}
