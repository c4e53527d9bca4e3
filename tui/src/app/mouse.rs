//! What a click and the wheel do. Drawing says what is where.

use crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use leaktop_view::board::Board;
use leaktop_view::plot::Window;
use ratatui::layout::Position;

use super::state::{App, Page};

/// The lines that one notch of the wheel scrolls on a page of text.
const LINES_PER_NOTCH: isize = 3;

#[derive(Clone, Debug)]
pub(crate) enum Target {
    /// A row of the table of sites, by its index.
    Row(usize),
    /// The line that stands for the idle rows.
    IdleRows,
    /// A lane or a rank.
    Run(usize),
    Page(Page),
    /// A chart of these steps.
    Steps(Window),
    /// The timeline of a step, with the moment of each column.
    Moments(Vec<usize>),
}

impl App {
    /// Takes a click or a turn of the wheel, on the frame that was drawn last. None can change training.
    pub fn point(&mut self, mouse: MouseEvent, board: &Board) {
        let is_text = matches!(self.page(board), Page::Diagnosis | Page::Peak | Page::Output);
        let notch = if is_text { LINES_PER_NOTCH } else { 1 };
        match mouse.kind {
            _ if self.dialog.is_some() => return,
            MouseEventKind::ScrollUp => self.move_by(-notch, board),
            MouseEventKind::ScrollDown => self.move_by(notch, board),
            MouseEventKind::Down(MouseButton::Left) => self.click(Position::new(mouse.column, mouse.row), board),
            _ => return,
        }
        self.notice = None;
        if matches!(mouse.kind, MouseEventKind::Down(_)) || self.page(board) == Page::Runs {
            self.measure_rows(board);
        }
    }

    fn click(&mut self, position: Position, board: &Board) {
        let Some((area, target)) = self.targets.borrow().iter().rfind(|(area, _)| area.contains(position)).cloned()
        else {
            return;
        };
        let column = usize::from(position.x - area.x);
        match target {
            Target::Row(index) => self.select(index),
            Target::IdleRows => self.listing.shows_idle = true,
            Target::Run(index) => self.choose_run(index),
            Target::Page(page) => self.turn_to(page),
            Target::Steps(window) => {
                let step = window.columns(area.width.into()).nth(column).map(|steps| steps.to);
                self.timeline.cursor = step.filter(|&step| step < Window::over(&board.runs).to);
            }
            Target::Moments(moments) => self.moment = moments.get(column).copied(),
        }
    }
}
