//! The CUDA paths, against libtorch's own allocator. `make test-gpu` runs the ignored tests on a real card.

use std::process::Command;
use std::time::Duration;

use leaktop_protocol::event::DeviceSample;
use leaktop_protocol::finding::{Kind as Leak, Outcome};
use leaktop_scenarios::{ALL, Setup};
use tch::nn::{self, Module, OptimizerConfig};
use tch::{Cuda, Device, Kind, Tensor};

use crate::rig::{Rig, alone};

const CUDA: Device = Device::Cuda(0);

fn card(rig: &mut Rig) -> DeviceSample {
    rig.step().devices.into_iter().find(|device| device.name == "cuda:0").expect("a tensor on the device")
}

#[test]
#[cfg_attr(not(cuda_build), ignore = "this libtorch is built without CUDA")]
fn the_device_tests_pass_under_the_stand_in_gpu() {
    let _alone = alone();
    let stand_in = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/gpu-stand-in/with-gpu");
    let tests = ["--ignored", "cuda::on_any_device"];
    let output = Command::new(stand_in).arg(std::env::current_exe().unwrap()).args(tests).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && !text.contains(" 0 passed"),
        "{text}{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

mod on_any_device {
    use super::*;

    #[test]
    #[ignore = "needs a CUDA device"]
    fn storage_bytes_equal_what_the_allocator_was_asked_for() {
        let _alone = alone();
        assert!(Cuda::is_available(), "CUDA was lost at link time, or there is no device");
        let mut rig = Rig::start();
        let variables = nn::VarStore::new(CUDA);
        let model = nn::seq_t()
            .add(nn::linear(variables.root() / "hidden", 33, 65, Default::default()))
            .add(nn::batch_norm1d(variables.root() / "norm", 65, Default::default()))
            .add_fn(Tensor::relu)
            .add(nn::linear(variables.root() / "head", 65, 7, Default::default()));
        let mut optimizer = nn::Adam::default().build(&variables, 1e-3).unwrap();
        Cuda::set_user_enabled_cudnn(false);
        let mut kept = Vec::new();
        for step in 0..30 {
            let inputs = Tensor::randn([8 + step, 33], (Kind::Float, CUDA));
            optimizer.backward_step(&inputs.apply_t(&model, true).square().mean(Kind::Float));
            kept.push(inputs.apply_t(&model, step % 2 == 0).narrow(0, 0, 1));
            kept.drain(..kept.len() / 8);
            let device = card(&mut rig);
            assert_eq!(Some(device.tensor_bytes), device.requested, "step {step}");
            assert!(device.requested <= device.allocated && device.allocated <= device.reserved);
        }
    }

    #[test]
    #[ignore = "needs a CUDA device"]
    fn nvml_gives_the_size_and_use_of_the_device() {
        let _alone = alone();
        let mut rig = Rig::start();
        let _held = Tensor::empty([64 << 20], (Kind::Uint8, CUDA));
        let polls = (0..3000).map(|_| {
            std::thread::sleep(Duration::from_millis(10));
            card(&mut rig)
        });
        let device = polls.into_iter().find(|device| device.used.is_some()).expect("an answer from NVML");
        assert!(Some(64 << 20) <= device.used && device.used <= device.total, "{device:?}");
    }

    #[test]
    #[ignore = "needs a CUDA device"]
    fn the_default_scenario_is_diagnosed_and_fixed() {
        let _alone = alone();
        let mut rig = Rig::with_fixes(&["auto"]);
        let mut train = ALL[0].trainer(&Setup { device: CUDA, seed: 0 });
        let diagnosis = rig.train(80, |watch, _| train(watch));
        assert_eq!(diagnosis.findings[0].kind, Leak::GraphRetained);
        assert_eq!(diagnosis.fixes[0].outcome, Outcome::Stopped);
        assert!(diagnosis.findings[0].explanation.contains("cache will not help"));
    }

    #[test]
    #[ignore = "needs a CUDA device"]
    fn backward_on_the_device_thread_makes_a_site_unsafe_for_no_grad() {
        let _alone = alone();
        let mut rig = Rig::with_fixes(&["no_grad:forward@2"]);
        let variables = nn::VarStore::new(CUDA);
        let model = nn::linear(variables.root(), 4, 4, Default::default());
        let diagnosis = rig.train(4, |watch, _| {
            let _scope = watch.scope("forward");
            model.forward(&Tensor::ones([2, 4], (Kind::Float, CUDA))).sum(Kind::Float).backward();
        });
        assert_eq!(diagnosis.fixes[0].outcome, Outcome::Refused);
    }
}

/// The stand-in computes nothing and has no context, so it cannot answer these.
mod on_a_real_card {
    use super::*;

    #[test]
    #[ignore = "needs a real GPU"]
    fn fixing_changes_no_bit_of_the_loss() {
        let _alone = alone();
        for scenario in &ALL[..3] {
            let loss = |fixes| {
                let mut rig = Rig::with_fixes(fixes);
                let mut train = scenario.trainer(&Setup { device: CUDA, seed: 0 });
                rig.train(200, |watch, _| train(watch));
                rig.step().scalars["loss"].map(f64::to_bits)
            };
            assert_eq!(loss(&[]), loss(&["auto"]), "{}", scenario.name);
        }
    }

    #[test]
    #[ignore = "needs a real GPU"]
    fn nvml_follows_the_card_that_torch_uses() {
        let _alone = alone();
        let mut rig = Rig::start();
        let mut used_with = |bytes: i64| {
            let _held = Tensor::empty([bytes], (Kind::Uint8, CUDA));
            card(&mut rig);
            std::thread::sleep(Duration::from_secs(5));
            let device = card(&mut rig);
            assert!(device.process.is_none_or(|share| device.reserved <= Some(share)), "{device:?}");
            device.used.expect("an answer from NVML")
        };
        let before = used_with(1);
        assert!(used_with(1 << 30) - before >= 1 << 30);
    }
}
