//! The timeline of one step, as the screen and the HTML report lay it out.

use std::ops::Range;

use leaktop_protocol::site::Place;
use leaktop_protocol::text::{count, short_bytes};
use leaktop_protocol::timeline::{Moment, Phase, StepTimeline};

use crate::chart::Labels;
use crate::history::Extent;
use crate::plot::Window;
use crate::run::Run;
use crate::stack::{Column, Part, Stack};

/// The limit is drawn if it is at most this many times the peak. A higher one would flatten the chart.
const FARTHEST_LIMIT: f64 = 3.0;
/// The same for a chart of few rows.
const FARTHEST_LIMIT_IF_SMALL: f64 = 1.5;

/// A run with its timeline.
#[derive(Clone, Copy, Debug)]
pub struct StepView<'a> {
    run: &'a Run,
    farthest_limit: f64,
    /// It has at least one moment.
    pub timeline: &'a StepTimeline,
}

impl Run {
    /// The timeline of the peak's step, once there is one.
    pub fn step_view(&self) -> Option<StepView<'_>> {
        Some(StepView { run: self, farthest_limit: FARTHEST_LIMIT, timeline: self.timeline.as_ref()? })
    }
}

impl<'a> StepView<'a> {
    /// The same for a chart of few rows, which cannot spare many for the limit.
    pub fn small(self) -> Self {
        Self { farthest_limit: FARTHEST_LIMIT_IF_SMALL, ..self }
    }

    /// The index of the moment to point at: the failure, or else the first of the highest.
    pub fn climax(&self) -> usize {
        let moments = &self.timeline.moments;
        if self.timeline.has_failed { moments.len() - 1 } else { self.highest(0..moments.len()) }
    }

    fn highest(&self, among: Range<usize>) -> usize {
        among.rev().max_by_key(|&index| self.timeline.moments[index].roles.total()).unwrap_or(0)
    }

    /// `peak 3.9 GiB`, or `failed at 3.9 GiB, asking for 2 GiB more`.
    pub fn climax_label(&self) -> String {
        let bytes = short_bytes(self.timeline.moments[self.climax()].roles.total());
        let refused =
            self.run.oom().and_then(|oom| oom.requested).map(|more| format!(", asking for {} more", short_bytes(more)));
        if self.timeline.has_failed {
            format!("failed at {bytes}{}", refused.unwrap_or_default())
        } else {
            format!("peak {bytes}")
        }
    }

    /// `inside step 20 on cuda:0`.
    pub fn title(&self) -> String {
        format!("inside step {} on {}", count(self.timeline.step), self.timeline.device)
    }

    /// What the picture does not show by itself.
    pub fn remarks(&self) -> Vec<String> {
        let StepTimeline { step, limit, starts_late, .. } = *self.timeline;
        let far = limit
            .filter(|_| self.drawn_limit().is_none())
            .map(|limit| format!("the limit, {}, is off the chart", short_bytes(limit)));
        let other = self.run.peak.as_ref().filter(|peak| peak.step != step);
        let other = other.map(|peak| format!("step {} reached {}", count(peak.step), short_bytes(peak.bytes)));
        [other, far, starts_late.then(|| "its first operators were not traced".to_owned())]
            .into_iter()
            .flatten()
            .collect()
    }

    /// The device's limit, if it is near enough to be on the chart.
    pub fn drawn_limit(&self) -> Option<u64> {
        let highest = self.timeline.moments.iter().map(|moment| moment.roles.total()).max()?;
        self.timeline
            .limit
            .filter(|&limit| self.timeline.has_failed || limit as f64 <= highest as f64 * self.farthest_limit)
    }

    /// The moments as if they were steps, for finding their columns.
    pub fn window(&self) -> Window {
        Window { from: 0, to: self.timeline.moments.len() as u64 - 1 }
    }

    /// The index of the moment that each of `width` columns shows.
    pub fn moments_in(&self, width: usize) -> Vec<usize> {
        let climax = self.climax();
        let shown = |range: Range<usize>| if range.contains(&climax) { climax } else { self.highest(range) };
        self.window().columns(width).map(|moments| shown(moments.from as usize..moments.to as usize + 1)).collect()
    }

    /// The chart, from zero up to the peak or the limit.
    pub fn stack(&self, width: usize) -> Stack {
        let moments = &self.timeline.moments;
        let top = moments.iter().map(|moment| moment.roles.total()).chain(self.drawn_limit()).max().unwrap_or(0);
        let column =
            |index: usize| Some(Column::of(Part::ROLES.map(|role| moments[index].roles.of(role) as f64), None));
        Stack {
            parts: Part::ROLES.map(Part::Role).into(),
            columns: self.moments_in(width).into_iter().map(column).collect(),
            scale: Extent { min: 0.0, max: top as f64 },
            labels: Labels { bottom: short_bytes(0), middle: None, top: short_bytes(top) },
        }
    }

    /// Each phase with its columns, in order.
    pub fn phases(&self, width: usize) -> Vec<(Phase, Range<usize>)> {
        let phases = Vec::from_iter(self.moments_in(width).into_iter().map(|index| self.timeline.moments[index].phase));
        let place =
            |start: &mut usize, run: &[Phase]| Some((run[0], std::mem::replace(start, *start + run.len())..*start));
        phases.chunk_by(Phase::eq).scan(0, place).collect()
    }

    /// `backward, operator 312 of 900`.
    pub fn position(&self, moment: &Moment) -> String {
        format!(
            "{}, operator {} of {}",
            moment.phase,
            count(moment.operator),
            count(self.timeline.operators.max(moment.operator))
        )
    }

    /// `aten::mm in encoder.layers.3`.
    pub fn operator(&self, moment: &Moment) -> String {
        let op = match moment.site {
            Some(site) => self.run.sites.get(&site).map_or("an unknown operator", |site| &site.op),
            None => "the optimizer's step, as a whole",
        };
        moment.module.as_ref().map_or(op.to_owned(), |module| format!("{op} in {module}"))
    }

    /// The line that was running, with its text if the peak has that.
    pub fn line(&self, moment: &Moment) -> Option<(Place, Option<&'a str>)> {
        let site = self.run.sites.get(&moment.site?)?;
        let place = Place { library: site.library.clone(), ..site.place() };
        let mut known = self.run.peak.iter().flat_map(|peak| &peak.sites);
        let text = known.find(|line| line.place == place).and_then(|line| line.text.as_deref());
        place.file.is_some().then_some((place, text))
    }
}
