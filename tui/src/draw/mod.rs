//! Turns the state and the board into a frame, with a file per panel.

mod areas;
mod chart;
mod controls;
mod finding;
mod header;
mod lines;
mod memory;
mod output;
mod overview;
mod paint;
mod peak;
mod runs;
mod scene;
mod sites;
mod stack;
mod step;
mod style;
mod table;
mod why;

use leaktop_view::board::Board;
use leaktop_view::plot::Window;
use leaktop_view::run::Run;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};

use self::scene::Scene;
use self::style::PLAIN;
use crate::app::keys::PEAK_LABEL;
use crate::app::{App, Page};
use crate::mode::Mode;

/// A young run fills its charts from the left, over this many steps.
const YOUNG_RUN: u64 = 60;

impl App {
    /// Draws a frame over the whole of a blank buffer.
    pub fn draw(&self, board: &Board, buffer: &mut Buffer) {
        let mut whole = Window::over(&board.runs);
        if self.is_training(board) {
            whole.to = whole.to.max(whole.from.saturating_add(YOUNG_RUN - 1));
        }
        self.targets.borrow_mut().clear();
        let scene = Scene { app: self, board, page: self.page(board), window: self.timeline.window(whole) };
        let mut area = buffer.area;
        if area.height > 2 {
            scene.draw_footer(buffer, areas::take_bottom(&mut area, 1));
        }
        scene.draw_header(buffer, &mut area);
        scene.draw_page(buffer, area);
        if let Some(dialog) = self.dialog {
            scene.draw_dialog(buffer, buffer.area, dialog);
        }
        // Under NO_COLOR, crossterm writes a colour as a reset, which would take bold and reverse with it.
        if !self.has_colour {
            buffer.set_style(buffer.area, Style::new().fg(Color::Reset).bg(Color::Reset));
        }
    }
}

impl Scene<'_> {
    fn draw_page(&self, buffer: &mut Buffer, area: Rect) {
        let has_news = |run: &Run| run.last.is_some() || run.long_step.is_some() || run.leaks().next().is_some();
        match (self.page, self.run()) {
            (Page::Output, _) => self.draw_output(buffer, area, true),
            (Page::Runs, _) if self.board.runs.iter().any(has_news) => self.draw_runs(buffer, area),
            (Page::Diagnosis, Some(run)) => self.draw_diagnosis(buffer, area, run),
            (Page::Peak, Some(run)) => self.draw_peak(buffer, area, run),
            (Page::Timeline, Some(run)) => self.draw_timeline_page(buffer, area, run),
            (Page::Sites, Some(run)) if has_news(run) => self.draw_sites(buffer, area, run),
            (Page::Overview, Some(run)) if has_news(run) => self.draw_overview(buffer, area, run),
            _ => self.draw_waiting(buffer, area),
        }
    }

    /// The page before the first step, which may take minutes. The output is then the only sign of life.
    fn draw_waiting(&self, buffer: &mut Buffer, mut area: Rect) {
        let start = self.run().and_then(|run| run.start.as_ref());
        let ended = self.board.done || self.run().is_some_and(|run| run.end.is_some());
        let text = match start {
            _ if self.run().is_some_and(|run| run.peak.is_some()) && ended => {
                format!("It ended in its first step, so there is nothing to chart. {PEAK_LABEL} shows what was alive.")
            }
            _ if ended => "It ended before its first step, so there is nothing to chart.".to_owned(),
            Some(start) => format!(
                "Waiting for the first step of {} (pid {}, libtorch {}). Loading data and warming up can take a while.",
                start.program, start.pid, start.torch
            ),
            None if matches!(self.app.mode, Mode::Replay { .. }) => {
                "Waiting for the first step to be recorded.".to_owned()
            }
            None => "Waiting for the first step. The program has not started its monitor yet.".to_owned(),
        };
        let lines = lines::prose(&text, PLAIN, area.width);
        paint::put(buffer, areas::take_top(&mut area, lines.len() + 1), &lines);
        if !self.app.output.tail(1).is_empty() {
            self.draw_output(buffer, area, false);
        }
    }
}
