//! The frame of a chart: its caption, and axes with ticks. The labels are HTML, so they keep their size as it stretches.

use leaktop_protocol::text::count;
use maud::{Markup, html};

use crate::chart::Labels;
use crate::history::Extent;
use crate::plot::Window;
use crate::unit::Unit;

/// A label, after its position along its axis from 0 to 1.
pub(super) type Tick = (f64, String);

/// Round values within a range, at most `most` and one more.
fn round_values(Extent { min, max }: Extent, most: f64, unit: Unit) -> Vec<f64> {
    let least_gap = (max - min) / most;
    let decade = 10_f64.powf(least_gap.log10().floor());
    let gap = match unit {
        Unit::Bytes => Some(least_gap.log2().ceil().exp2()),
        _ => [1.0, 2.0, 5.0, 10.0].map(|factor| factor * decade).into_iter().find(|&gap| gap >= least_gap),
    };
    let gap = gap.map(|gap| if matches!(unit, Unit::Bytes | Unit::Count) { gap.max(1.0) } else { gap });
    let Some(gap) = gap.filter(|gap| gap.is_normal()) else { return Vec::new() };
    (0..=most as u32).map(|index| ((min / gap).ceil() + f64::from(index)) * gap).filter(|&value| value <= max).collect()
}

/// Round values where the scale is even and they can be told apart, or else its own labels.
pub(super) fn value_ticks(scale: Extent, labels: &Labels, unit: Unit, most: f64) -> Vec<Tick> {
    let ticks = Vec::from_iter(
        round_values(scale, most, unit).into_iter().map(|value| (scale.share(value), unit.value(value))),
    );
    if labels.middle.is_none() && ticks.len() > 1 && ticks.windows(2).all(|pair| pair[0].1 != pair[1].1) {
        return ticks;
    }
    let own = [(0.0, Some(&labels.bottom)), (0.5, labels.middle.as_ref()), (1.0, Some(&labels.top))];
    own.into_iter().filter_map(|(at, label)| Some((at, label.filter(|label| !label.is_empty())?.clone()))).collect()
}

pub(super) fn step_ticks(window: Window, most: f64) -> Vec<Tick> {
    let range = Extent { min: window.from as f64, max: window.to as f64 };
    let steps =
        Some(round_values(range, most, Unit::Count)).filter(|steps| !steps.is_empty()).unwrap_or(vec![range.min]);
    steps.into_iter().map(|step| (range.share(step), count(step as u64))).collect()
}

pub(super) fn percent(share: f64) -> String {
    format!("{:.2}%", 100.0 * share)
}

pub(super) struct Axes<'a> {
    pub values: Vec<Tick>,
    /// What the horizontal axis counts.
    pub name: &'a str,
    pub positions: Vec<Tick>,
}

impl Axes<'_> {
    /// `drawing` is SVG in a square of 100, and `marks` are HTML over it.
    pub fn around(&self, label: &str, drawing: Markup, marks: Markup) -> Markup {
        html! {
            div.scale { @for (at, label) in &self.values { span style={ "bottom:" (percent(*at)) } { (label) } } }
            div.plot {
                @for (at, _) in &self.values { i.rule style={ "bottom:" (percent(*at)) } {} }
                svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label=(label) { (drawing) }
                (marks)
            }
            div.axis { (self.name) }
            div.steps { @for (at, label) in &self.positions { span style={ "left:" (percent(*at)) } { (label) } } }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_in_their_own_units() {
        let labels = |min: f64, max: f64, unit: Unit| {
            let (scale, (bottom, top)) = (Extent { min, max }, unit.labels(Extent { min, max }));
            Vec::from_iter(
                value_ticks(scale, &Labels { bottom, middle: None, top }, unit, 4.0).into_iter().map(|tick| tick.1),
            )
        };
        assert_eq!(labels(0.0, 3.9 * 1073741824.0, Unit::Bytes), ["0 B", "1 GiB", "2 GiB", "3 GiB"]);
        assert_eq!(labels(8.0, 908.0, Unit::Count).last().map(String::as_str), Some("908"));
        assert_eq!(labels(2e10, 2e10 + 2048.0, Unit::Bytes), ["18.6 GiB", "+2 KiB"]);
        assert_eq!(labels(5.0, 5.0, Unit::Count), ["5"]);
    }
}
