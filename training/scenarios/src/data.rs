//! Endless made-up data. It is drawn on the CPU, so that a seed gives the same batches on every device.

use tch::{Device, Kind, Tensor};

pub const CLASSES: i64 = 10;
const FLOATS: (Kind, Device) = (Kind::Float, Device::Cpu);

/// Examples that are their class's pattern under noise.
pub struct Patterns {
    patterns: Tensor,
    noise: f64,
    device: Device,
}

impl Patterns {
    /// `shape` is that of one example. The patterns themselves have unit variance.
    pub fn new(shape: &[i64], noise: f64, device: Device) -> Self {
        Self { patterns: Tensor::randn([&[CLASSES], shape].concat(), FLOATS), noise, device }
    }

    /// Examples and their labels.
    pub fn batch(&self, size: i64) -> (Tensor, Tensor) {
        let labels = Tensor::randint(CLASSES, [size], (Kind::Int64, Device::Cpu));
        let clean = self.patterns.index_select(0, &labels);
        let examples = &clean + clean.randn_like() * self.noise;
        (examples.to(self.device), labels.to(self.device))
    }
}

/// Normal noise.
pub fn noise(shape: &[i64], device: Device) -> Tensor {
    Tensor::randn(shape, FLOATS).to(device)
}
