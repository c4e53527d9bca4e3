//! Sorts the growing series into separate leaks, and says how each one works.

use std::collections::BTreeSet;

use leaktop_protocol::finding::Kind;
use leaktop_protocol::site::{Site, SiteId};

use super::growth::{Series, Trends};
use super::snapshot::Snapshot;
use super::{graphs, piles};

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
    /// The heap grows outside tensors.
    Host,
}

impl Mechanism {
    pub fn kind(self) -> Kind {
        match self {
            Self::Chain => Kind::GraphChain,
            Self::KeptGraphs => Kind::GraphRetained,
            Self::SavedCycle | Self::GradientCycle | Self::HiddenCycle => Kind::GraphCycle,
            Self::KeptTensors | Self::PinningViews | Self::GrowingTensor => Kind::TensorRetained,
            Self::Parameters | Self::OptimizerState => Kind::ParametersGrow,
            Self::Host => Kind::HostGrowth,
        }
    }
}

/// One leak, as a snapshot shows it.
#[derive(Clone, Debug, Default)]
pub struct Leak {
    pub mechanism: Mechanism,
    /// The sites that made what is kept, the most telling first.
    pub culprits: Vec<SiteId>,
    /// Everything that grows because of it.
    pub series: BTreeSet<Series>,
    pub evidence: Vec<String>,
    /// Addresses of some kept tensors, or failing that of storages, for the search for their holder.
    pub kept: Vec<usize>,
}

/// Every growing series ends up in at most one leak.
pub fn leaks(snapshot: &Snapshot, trends: &Trends, sites: &[Site]) -> Vec<Leak> {
    let (mut leaks, mut in_graphs) = graphs::leaks(snapshot, trends);
    let piles = piles::leaks(snapshot, trends, sites, &in_graphs.iter().flatten().copied().collect());
    let mut taken: BTreeSet<Series> = piles.iter().flat_map(|pile| pile.series.iter().copied()).collect();
    for (leak, series) in leaks.iter_mut().zip(in_graphs.drain(..)) {
        leak.series = series.into_iter().filter(|series| taken.insert(*series)).collect();
    }
    leaks.extend(piles);
    leaks.retain(|leak| !leak.series.is_empty());
    leaks
}

/// Up to 64 items, evenly spread.
pub fn spread<T: Copy>(items: &[T]) -> Vec<T> {
    items.iter().copied().step_by(items.len().div_ceil(64).max(1)).collect()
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
