//! What every panel reads.

use leaktop_view::board::Board;
use leaktop_view::plot::Window;
use leaktop_view::run::Run;
use ratatui::layout::Rect;

use crate::app::mouse::Target;
use crate::app::{App, Page};

pub(super) struct Scene<'a> {
    pub(super) app: &'a App,
    pub(super) board: &'a Board,
    pub(super) page: Page,
    /// The steps that all charts span.
    pub(super) window: Window,
}

impl Scene<'_> {
    pub(super) fn run(&self) -> Option<&Run> {
        self.board.runs.get(self.app.focus)
    }

    /// Says what a click in this area means.
    pub(super) fn target(&self, area: Rect, target: Target) {
        self.app.targets.borrow_mut().push((area, target));
    }

    /// The lines scrolled on a page of `length` lines, which cannot be more than it has to give.
    pub(super) fn scrolled(&self, length: usize, area: Rect) -> usize {
        let scroll = self.app.scroll.get().min(length.saturating_sub(area.height.into()));
        self.app.scroll.set(scroll);
        scroll
    }
}
