//! How the values of a chart or a table are written.

use leaktop_protocol::text;

use crate::history::Extent;

/// How a figure is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Objects.
    Count,
    /// Memory.
    Bytes,
    /// Time.
    Millis,
    /// A scalar of the user's.
    Scalar,
}

impl Unit {
    /// A value, in at most eight characters but for counts beyond a hundred million.
    pub fn value(self, value: f64) -> String {
        match self {
            Self::Count if value >= 1e6 => format!("{:.2} M", value / 1e6),
            Self::Count => text::count(value as u64),
            Self::Bytes => text::short_bytes(value as u64),
            Self::Millis => format!("{} ms", short_number(value)),
            Self::Scalar => short_number(value),
        }
    }

    /// A change, for the units in which growth is a leak.
    pub(crate) fn change(self, change: f64) -> Option<String> {
        match self {
            Self::Count => Some(text::signed_count(change)),
            Self::Bytes => Some(text::signed_bytes(change)),
            Self::Millis | Self::Scalar => None,
        }
    }

    /// The labels of an axis, bottom and top. Where they would read the same, the top is the rise over the bottom.
    pub fn labels(self, scale: Extent) -> (String, String) {
        let (bottom, top) = (self.value(scale.min), self.value(scale.max));
        if top != bottom {
            return (bottom, top);
        }
        let rise = match scale.max - scale.min {
            0.0 => String::new(),
            rise => format!("+{}", self.value(rise)),
        };
        (bottom, if rise.len() > 8 { rise.replace(' ', "") } else { rise })
    }
}

/// About three significant digits.
fn short_number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".to_owned(),
        0.001..0.1 => format!("{value:.4}"),
        0.1..1.0 => format!("{value:.3}"),
        1.0..10.0 => format!("{value:.2}"),
        10.0..100.0 => format!("{value:.1}"),
        100.0..100_000.0 => format!("{value:.0}"),
        _ => format!("{value:.1e}"),
    }
}
