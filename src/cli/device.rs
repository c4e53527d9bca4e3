//! The device that a built-in scenario trains on.

use std::fmt;
use std::str::FromStr;

/// The value of `--device`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeviceChoice {
    #[default]
    Auto,
    Cpu,
    Cuda(usize),
}

impl FromStr for DeviceChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            _ => (text.strip_prefix("cuda:").and_then(|index| index.parse().ok()).map(Self::Cuda))
                .ok_or("the devices are auto, cpu, cuda and cuda:N"),
        }
    }
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
        }
    }
}

#[cfg(feature = "tch")]
pub fn find_device(choice: DeviceChoice) -> Result<tch::Device, crate::error::Error> {
    use leaktop_probe::linked_libtorch;
    use tch::{Cuda, Device};

    use crate::error::Error;

    let index = match choice {
        DeviceChoice::Auto => return Ok(Device::cuda_if_available()),
        DeviceChoice::Cpu => return Ok(Device::Cpu),
        DeviceChoice::Cuda(index) => index,
    };
    let count = usize::try_from(Cuda::device_count()).unwrap_or_default();
    let why = match count {
        _ if index < count => return Ok(Device::Cuda(index)),
        0 if !linked_libtorch().cuda_build => "this libtorch was built without CUDA",
        0 => "CUDA finds no GPU, and `leaktop doctor` says why",
        _ => "there is no such GPU",
    };
    let gpus: String = (0..count).map(|index| format!(", cuda:{index}")).collect();
    Err(Error::Setting(format!("cannot train on {choice}: {why}; the devices here are auto, cpu{gpus}")))
}
