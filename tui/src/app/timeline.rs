//! Where in the history the user is looking: a cursor, a zoom and two marks.

use leaktop_view::plot::Window;

/// The fewest steps that zooming leaves in view.
const MIN_SPAN: u64 = 16;

/// A move through the history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Travel {
    /// By a fiftieth of the chart.
    Jump(i64),
    Step(i64),
    Start,
    Latest,
    ZoomIn,
    ZoomOut,
    Mark,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Timeline {
    /// `None` follows the latest step.
    pub(crate) cursor: Option<u64>,
    /// The steps in view. `None` is the whole run.
    span: Option<u64>,
    /// At most two.
    pub(crate) marks: Vec<u64>,
}

impl Timeline {
    /// The part of `whole` in view, around the cursor.
    pub(crate) fn window(&self, whole: Window) -> Window {
        let span = self.span.unwrap_or(u64::MAX).min(whole.to - whole.from);
        let to = self.cursor.unwrap_or(whole.to).saturating_add(span / 2).clamp(whole.from + span, whole.to);
        Window { from: to - span, to }
    }

    /// The two steps to compare, in order: the marks, or the first mark and `now`.
    pub(crate) fn between(&self, now: u64) -> Option<(u64, u64)> {
        let (first, second) = (*self.marks.first()?, self.marks.get(1).copied().unwrap_or(now));
        Some((first.min(second), first.max(second)))
    }

    pub(crate) fn travel(&mut self, travel: Travel, whole: Window) {
        let now = self.cursor.unwrap_or(whole.to);
        let window = self.window(whole);
        let span = window.to - window.from;
        let moved = |by: i64| Some(now.saturating_add_signed(by).max(whole.from)).filter(|&step| step < whole.to);
        match travel {
            Travel::Jump(direction) => self.cursor = moved(direction * (span / 50).max(1) as i64),
            Travel::Step(direction) => self.cursor = moved(direction),
            Travel::Start => self.cursor = Some(whole.from),
            Travel::Latest => self.cursor = None,
            Travel::ZoomIn => self.span = Some((span / 2).max(MIN_SPAN)),
            Travel::ZoomOut => self.span = span.checked_mul(2).filter(|&span| span < whole.to - whole.from),
            Travel::Mark => {
                if self.marks.len() == 2 {
                    self.marks.clear();
                }
                self.marks.push(now);
            }
        }
    }
}
