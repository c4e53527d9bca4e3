//! The training that the benchmarks run.

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use tch::nn::{self, Module, OptimizerConfig};
use tch::{Device, Kind, Tensor};

use crate::figure::Outcome;

/// The tensors, storages and nodes that a round of [`Job::Hoarding`] keeps.
pub const OBJECTS_PER_ROUND: u32 = 60_000;
const FLOATS: (Kind, Device) = (Kind::Float, Device::Cpu);

#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum Job {
    /// Answers with the CPU time of the process, the viewer's thread included.
    Mlp,
    /// Retains this many nodes and goes on leaking. Answers with the CPU time inside `step()`.
    Leaking {
        nodes: u32,
    },
    /// This and the rest answer with the heap in use.
    Hoarding,
    Healthy,
    NoSteps,
}

type Round<'a> = Box<dyn FnMut() -> f64 + 'a>;

impl Job {
    pub fn prepare(self, step: &dyn Fn()) -> Outcome<Round<'_>> {
        Ok(match self {
            Self::Mlp => mlp(step)?,
            Self::Leaking { nodes } => leaking(nodes, step),
            Self::Hoarding => hoarding(step),
            Self::Healthy => healthy(step),
            Self::NoSteps => healthy(&|| ()),
        })
    }
}

fn seconds(clock: ClockId, work: impl FnOnce()) -> f64 {
    let start = clock_gettime(clock);
    work();
    let spent = clock_gettime(clock) - start;
    spent.tv_sec as f64 + spent.tv_nsec as f64 / 1e9
}

fn heap() -> f64 {
    leaktop_probe::malloc_bytes().map_or(f64::NAN, |bytes| bytes as f64)
}

fn weight() -> Tensor {
    Tensor::ones([4], FLOATS).set_requires_grad(true)
}

/// The model, data and optimizer of `workload.py`.
fn mlp(step: &dyn Fn()) -> Outcome<Round<'_>> {
    let variables = nn::VarStore::new(Device::Cpu);
    let layer = |name, from, to| nn::linear(variables.root() / name, from, to, Default::default());
    let model = nn::seq().add(layer("in", 784, 256)).add_fn(Tensor::relu);
    let model = model.add(layer("hidden", 256, 256)).add_fn(Tensor::relu).add(layer("out", 256, 10));
    let mut optimizer = nn::Adam::default().build(&variables, 1e-4)?;
    let batch = |_| (Tensor::randn([64, 784], FLOATS), Tensor::randint(10, [64], (Kind::Int64, Device::Cpu)));
    let batches: Vec<_> = (0..8).map(batch).collect();
    Ok(Box::new(move || {
        seconds(ClockId::ProcessCPUTime, || {
            for (x, y) in batches.iter().cycle().take(150) {
                optimizer.backward_step(&model.forward(x).cross_entropy_for_logits(y));
                step();
            }
        })
    }))
}

fn leaking(nodes: u32, step: &dyn Fn()) -> Round<'_> {
    let weight = weight();
    let mut total = Tensor::zeros([4], FLOATS);
    for _ in 0..100 {
        (0..nodes / 100).for_each(|_| total += &weight);
        step();
    }
    Box::new(move || {
        let turn = |_| {
            total += &weight;
            seconds(ClockId::ThreadCPUTime, step)
        };
        (0..200).map(turn).sum()
    })
}

/// The first round keeps nothing, which gives the base.
fn hoarding(step: &dyn Fn()) -> Round<'_> {
    let (weight, mut kept, mut per_step) = (weight(), Vec::new(), 0);
    Box::new(move || {
        for _ in 0..100 {
            kept.extend((0..per_step).map(|_| weight.neg()));
            step();
        }
        per_step = OBJECTS_PER_ROUND / 3 / 100;
        heap()
    })
}

/// The highest heap of a round, since bounded things fill and empty in cycles.
fn healthy(step: &dyn Fn()) -> Round<'_> {
    let weight = weight();
    let turn = move |_| {
        (&weight * &weight).sum(Kind::Float).backward();
        step();
    };
    Box::new(move || {
        let thousand_turns = |_| {
            (0..1_000).for_each(&turn);
            heap()
        };
        (0..100).map(thousand_turns).fold(f64::NAN, f64::max)
    })
}
