//! A leak as a snapshot shows it.

use std::collections::BTreeSet;

use leaktop_protocol::finding::Kind;
use leaktop_protocol::site::SiteId;

use crate::holder::Kept;
use crate::policy::objects::{KEPT_SAMPLE, KEPT_WINDOW};
use crate::series::Counter;
use crate::snapshot::{Snapshot, Tensor};

/// The particular way in which memory is kept. Each has its own advice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mechanism {
    /// Each step's graph is joined to the last.
    Chain,
    /// Tensors are kept with their separate graphs.
    KeptGraphs,
    /// A tensor is saved by a node of its own history.
    SavedCycle,
    /// A parameter's gradient has a graph that leads back to the parameter.
    GradientCycle,
    /// No variable holds the graphs, and the loop passes through something that the probe cannot read.
    HiddenCycle,
    /// Graph-free tensors pile up.
    #[default]
    KeptTensors,
    /// Small tensors pile up, and each holds a large storage.
    PinningViews,
    /// One tensor gets ever larger.
    GrowingTensor,
    /// Parameters pile up.
    Parameters,
    /// The state of optimizers piles up.
    OptimizerState,
    /// Parameters that were there before get their first gradients. There is one for each, so this is no leak.
    Gradients,
    /// The heap grows outside tensors.
    Host,
}

impl Mechanism {
    /// Whether ever more tensors are kept side by side.
    pub fn is_many(self) -> bool {
        !matches!(self, Self::Chain | Self::GrowingTensor | Self::Host)
    }

    pub fn kind(self) -> Kind {
        match self {
            Self::Chain => Kind::GraphChain,
            Self::KeptGraphs => Kind::GraphRetained,
            Self::SavedCycle | Self::GradientCycle | Self::HiddenCycle => Kind::GraphCycle,
            Self::KeptTensors | Self::PinningViews | Self::GrowingTensor | Self::Gradients => Kind::TensorRetained,
            Self::Parameters | Self::OptimizerState => Kind::ParametersGrow,
            Self::Host => Kind::HostGrowth,
        }
    }
}

/// One leak.
#[derive(Clone, Debug, Default)]
pub struct Leak {
    pub mechanism: Mechanism,
    /// The sites that made what is kept, the most telling first.
    pub culprits: Vec<SiteId>,
    /// Everything that grows because of it.
    pub counters: BTreeSet<Counter>,
    pub evidence: Vec<String>,
    /// Some of what is kept, for the search for its holder.
    pub kept: Vec<Kept>,
    /// Whether that has the types that autocast casts to.
    pub are_casts: bool,
    /// Other sites whose tensors keep some of the same graphs alive, each with what its cure alone would free.
    pub parts: Vec<Leak>,
}

impl Leak {
    pub fn is_graph(&self) -> bool {
        self.mechanism.kind().is_graph()
    }

    /// Takes out the parts at the `separate` sites. What they share with the rest stays with the rest, which comes first.
    pub fn split(mut self, separate: &[SiteId]) -> Vec<Self> {
        let mut parts: Vec<_> = self.parts.extract_if(.., |part| separate.contains(&part.culprits[0])).collect();
        for part in &mut parts {
            part.counters.retain(|counter| self.counters.remove(counter));
            self.culprits.retain(|site| *site != part.culprits[0]);
        }
        std::iter::once(self).chain(parts).collect()
    }
}

pub fn kept_tensor(snapshot: &Snapshot, tensor: &Tensor) -> Kept {
    let storage = tensor.storage.map(|storage| snapshot.storages[storage].address);
    Kept { tensor: Some(tensor.address), storage, born: tensor.born }
}

pub fn is_cast(tensor: &Tensor) -> bool {
    matches!(&*tensor.dtype, "float16" | "bfloat16")
}

/// As many of `items` as the search for their holder needs.
pub fn spread<T: Copy>(items: &[T]) -> Vec<T> {
    sample(items, KEPT_SAMPLE)
}

/// At most `size` of the last of `items`, evenly spread.
pub fn sample<T: Copy>(items: &[T], size: usize) -> Vec<T> {
    let items = &items[items.len().saturating_sub(KEPT_WINDOW)..];
    // A fixed stride could keep time with the program's loop, and never meet one of the holders that it feeds in turn.
    let runs = items.chunks(items.len().div_ceil(size).max(1));
    runs.enumerate().map(|(index, run)| run[index % run.len()]).collect()
}

/// Folds each item into the first earlier group that it is `related` to, and joins groups that it connects.
pub fn group<T>(items: Vec<T>, related: impl Fn(&T, &T) -> bool) -> Vec<Vec<T>> {
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        let is_related = |group: &Vec<T>| group.iter().any(|other| related(other, &item));
        let position = groups.iter().position(is_related).unwrap_or(groups.len());
        let mut joined: Vec<T> = groups.extract_if(position.., |group| is_related(group)).flatten().collect();
        joined.push(item);
        groups.insert(position, joined);
    }
    groups
}
