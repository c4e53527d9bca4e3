//! One run's chart, ready to draw: what is held at each step's end, and the peaks above it.

use crate::history::Extent;
use crate::plot::{Plot, Window};
use crate::run::Run;
use crate::unit::Unit;

/// A chart starts at zero if what it shows rises by 1/N of its height or more.
const VISIBLE_RISE: f64 = 4.0;

/// The labels of a chart's scale.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels {
    /// At its foot.
    pub bottom: String,
    /// Halfway up, where the scale changes there.
    pub middle: Option<String>,
    /// At its head.
    pub top: String,
}

/// The columns of a chart, on one scale.
#[derive(Clone, Debug, Default)]
pub struct Chart {
    /// The lowest and highest value at the end of each column's steps.
    pub columns: Vec<Option<Extent>>,
    /// How high each column's peak inside a step is drawn. Empty for a figure that has no peaks.
    pub peaks: Vec<Option<f64>>,
    /// The range drawn. `None` when nothing is known.
    pub scale: Option<Extent>,
    /// What that range is called.
    pub labels: Labels,
}

impl Chart {
    /// A chart with no peaks.
    pub fn plain(columns: Vec<Option<Extent>>, scale: Option<Extent>, unit: Unit) -> Self {
        let (bottom, top) = scale.map(|scale| unit.labels(scale)).unwrap_or_default();
        Self { columns, peaks: Vec::new(), scale, labels: Labels { bottom, middle: None, top } }
    }

    /// Makes room for peaks. With `keeps_half`, what is held keeps the lower half, however high they are.
    fn with_peaks(self, mut peaks: Vec<Option<f64>>, keeps_half: bool) -> Self {
        let highest = peaks.iter().flatten().copied().reduce(f64::max);
        let (Some(held), Some(highest)) = (self.scale, highest) else { return self };
        let whole = Extent { min: held.min, max: held.max.max(highest) };
        let (rise, above) = (held.max - held.min, whole.max - held.max);
        if !(keeps_half && rise > 0.0 && rise < above) {
            return Self { peaks, ..Self::plain(self.columns, Some(whole), Unit::Bytes) };
        }
        for peak in peaks.iter_mut().flatten().filter(|peak| **peak > held.max) {
            *peak = held.max + (*peak - held.max) * rise / above;
        }
        let Labels { bottom, top: middle, .. } = self.labels;
        let labels = Labels { bottom, middle: Some(middle), top: Unit::Bytes.labels(whole).1 };
        Self { columns: self.columns, peaks, scale: Some(Extent { min: held.min, max: held.max + rise }), labels }
    }
}

/// The room that a chart has.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    /// The steps that it spans.
    pub window: Window,
    /// Its columns.
    pub width: usize,
    /// Whether the first of those steps is the run's first.
    pub starts_the_run: bool,
    /// Whether there is room for a label halfway up.
    pub has_middle: bool,
}

impl Run {
    /// A plot in a frame. High peaks would flatten a slow leak, so while there is one they are drawn to a smaller scale.
    pub fn chart(&self, plot: &Plot, frame: Frame) -> Chart {
        self.scaled_chart(plot, frame, |scale| scale)
    }

    /// The same from zero up. With `may_zoom`, a small rise on a large base still fills the chart.
    pub fn chart_from_zero(&self, plot: &Plot, frame: Frame, may_zoom: bool) -> Chart {
        self.scaled_chart(plot, frame, |scale| {
            let rise = scale.max - scale.min;
            if may_zoom && rise > 0.0 && VISIBLE_RISE * rise < scale.max { scale } else { Extent { min: 0.0, ..scale } }
        })
    }

    fn scaled_chart(&self, plot: &Plot, frame: Frame, rescale: impl FnOnce(Extent) -> Extent) -> Chart {
        let columns = self.columns(plot, frame.window, frame.width);
        let scale = plot.scale(&columns, frame.starts_the_run).map(rescale);
        let peaks = self.columns(&self.plot("", plot.peaks, plot.unit), frame.window, frame.width);
        let peaks = peaks.into_iter().map(|column| column.map(|extent| extent.max)).collect();
        Chart::plain(columns, scale, plot.unit)
            .with_peaks(peaks, frame.has_middle && self.leaks().any(|finding| !finding.per_pass))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chart(keeps_half: bool) -> Chart {
        let columns = [100.0, 110.0].map(|held| Some(Extent { min: held, max: held })).into();
        let held = Chart::plain(columns, Some(Extent { min: 100.0, max: 110.0 }), Unit::Bytes);
        held.with_peaks(vec![Some(510.0), Some(910.0)], keeps_half)
    }

    #[test]
    fn peaks_share_the_scale_unless_they_would_hide_a_leak() {
        assert_eq!((chart(false).scale, chart(false).labels.middle), (Some(Extent { min: 100.0, max: 910.0 }), None));
        let Chart { peaks, scale, labels, .. } = chart(true);
        assert_eq!((peaks, scale), (vec![Some(115.0), Some(120.0)], Some(Extent { min: 100.0, max: 120.0 })));
        assert_eq!(labels, Labels { bottom: "100 B".into(), middle: Some("110 B".into()), top: "910 B".into() });
    }
}
