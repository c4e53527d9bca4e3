//! Validation runs with grad mode on, and sums its losses. The graphs of all its batches do not fit.

use std::thread;
use std::time::Duration;

use leaktop_probe::Watch;
use tch::nn::{self, Module};
use tch::{Device, Tensor};

use crate::data::{CLASSES, Patterns};
use crate::{Scenario, Trainer, adam};

pub const SCENARIO: Scenario = Scenario {
    name: "full-validation",
    summary: "a validation loop without no_grad, which fills the device unless a fix is switched on in time",
    scopes: &["train", "validate"],
    fills_memory: true,
    build,
};

/// On the CPU it plays a host with this much to spare.
pub const HOST_ROOM: u64 = 1 << 30;

const HIDDEN: i64 = 512;
const ROWS: i64 = 32;
const FIRST_VALIDATION: u64 = 60;
const VALIDATE_EVERY: u64 = 600;
/// A validation has this many batches, of which so many fit.
const BATCHES: u64 = 200;
const FITTING_BATCHES: u64 = 150;
/// It takes long enough for a person to read the finding and press a key.
const BATCH_TIME: Duration = Duration::from_millis(100);

/// How often a batch must be repeated to make it that large.
fn repeats(watch: &Watch, device: Device) -> i64 {
    let room = watch.room().filter(|&room| device != Device::Cpu || room < HOST_ROOM).unwrap_or(HOST_ROOM);
    (room / FITTING_BATCHES) as i64 / (ROWS * HIDDEN * size_of::<f32>() as i64) + 1
}

fn build(device: Device) -> Trainer {
    let variables = nn::VarStore::new(device);
    let model = nn::seq()
        .add(nn::linear(variables.root() / "hidden", 16, HIDDEN, Default::default()))
        .add_fn(Tensor::relu)
        .add(nn::linear(variables.root() / "head", HIDDEN, CLASSES, Default::default()));
    let mut optimizer = adam(&variables, 1e-3);
    let data = Patterns::new(&[16], 1.0, device);
    let (held_out, answers) = data.batch(ROWS);
    let mut step = 0;

    Box::new(move |watch| {
        {
            let _scope = watch.scope("train");
            let (examples, labels) = data.batch(ROWS);
            let loss = model.forward(&examples).cross_entropy_for_logits(&labels);
            optimizer.backward_step(&loss);
            watch.scalar("loss", loss.double_value(&[]));
        }
        step += 1;
        if step % VALIDATE_EVERY == FIRST_VALIDATION {
            let _scope = watch.scope("validate");
            let repeats = repeats(watch, device);
            let (examples, labels) = (held_out.repeat([repeats, 1]), answers.repeat([repeats]));
            let mut total = Tensor::from(0_f32).to(device);
            for _ in 0..BATCHES {
                let loss = model.forward(&examples).cross_entropy_for_logits(&labels);
                total += &loss;
                thread::sleep(BATCH_TIME);
            }
            watch.scalar("validation", total.double_value(&[]) / BATCHES as f64);
        }
    })
}
