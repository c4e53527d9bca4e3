//! A chart of memory in layers, as the screen and the HTML report both draw it.

use leaktop_protocol::finding::{Finding, Status};
use leaktop_protocol::peak::Role;

use crate::chart::Labels;
use crate::history::Extent;

/// What a layer or a part of a gauge is, which decides its colour and its pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// Memory with this purpose.
    Role(Role),
    /// In a gauge, tensors that are not told apart.
    Tensors,
    /// In a gauge, what is in use outside tensors.
    Outside,
    /// Growth that is marked as intended.
    Intended,
    /// What a leak had taken before a fix stopped it.
    Stopped,
    /// Growth that is neither confirmed nor cleared.
    Suspect,
    /// A leak.
    Leak,
}

impl Part {
    /// The roles from the bottom of a chart up. Those that stay the same through a step make a level floor.
    pub const ROLES: [Role; 6] =
        [Role::Parameters, Role::Optimizer, Role::Gradients, Role::Activations, Role::Other, Role::Unattributed];

    /// The layer of a finding or a suspect.
    pub fn of(finding: &Finding) -> Self {
        match finding.status {
            Status::Growing => Self::Leak,
            Status::Suspected => Self::Suspect,
            Status::Stopped => Self::Stopped,
        }
    }

    /// What a legend calls it.
    pub fn name(self) -> String {
        match self {
            Self::Role(role) => role.to_string(),
            Self::Tensors => "tensors".to_owned(),
            Self::Outside => "outside tensors".to_owned(),
            Self::Intended => "intended".to_owned(),
            Self::Stopped => "stopped leak".to_owned(),
            Self::Suspect => "suspect".to_owned(),
            Self::Leak => "leak".to_owned(),
        }
    }
}

/// One column of a chart.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Column {
    /// The upper edge of each layer.
    pub tops: Vec<f64>,
    /// How high memory rose between two readings, if that is drawn.
    pub peak: Option<f64>,
}

impl Column {
    /// Piles up layers of these sizes.
    pub fn of(sizes: impl IntoIterator<Item = f64>, peak: Option<f64>) -> Self {
        let pile = |top: &mut f64, size| {
            *top += size;
            Some(*top)
        };
        Self { tops: sizes.into_iter().scan(0.0, pile).collect(), peak }
    }
}

/// Layers over columns, on one scale.
#[derive(Clone, Debug)]
pub struct Stack {
    /// From the bottom up.
    pub parts: Vec<Part>,
    /// `None` is a gap.
    pub columns: Vec<Option<Column>>,
    /// The range drawn.
    pub scale: Extent,
    /// What that range is called.
    pub labels: Labels,
}
