//! Turns the state and the board into a frame, with a file per panel.

mod chart;
mod controls;
mod header;
mod ink;
mod overview;
mod runs;
mod sites;
mod table;
mod why;

use leaktop_view::board::Board;
use leaktop_view::plot::Window;
use leaktop_view::run::Run;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use crate::Mode;
use crate::app::{App, Page};
use ink::{BOLD, FAINT, PLAIN};

/// A young run fills its charts from the left, over this many steps.
const YOUNG_RUN: u64 = 60;

/// What every panel reads.
struct Scene<'a> {
    app: &'a App,
    board: &'a Board,
    page: Page,
    /// The steps that all charts span.
    window: Window,
}

impl App {
    /// Draws a frame over the whole of a blank buffer.
    pub fn draw(&self, board: &Board, buffer: &mut Buffer) {
        let mut whole = Window::over(&board.runs);
        if self.is_training(board) {
            whole.to = whole.to.max(whole.from.saturating_add(YOUNG_RUN - 1));
        }
        let scene = Scene { app: self, board, page: self.page(board), window: self.timeline.window(whole) };
        let mut area = buffer.area;
        if area.height > 2 {
            scene.draw_footer(buffer, ink::take_bottom(&mut area, 1));
        }
        scene.draw_header(buffer, &mut area);
        scene.draw_page(buffer, area);
        if let Some(dialog) = self.dialog {
            scene.draw_dialog(buffer, buffer.area, dialog);
        }
    }
}

impl Scene<'_> {
    fn run(&self) -> Option<&Run> {
        self.board.runs.get(self.app.focus)
    }

    fn draw_page(&self, buffer: &mut Buffer, area: Rect) {
        let stepped = self.board.runs.iter().any(|run| run.last.is_some());
        match (self.page, self.run()) {
            (Page::Output, _) => self.draw_output(buffer, area, true),
            (Page::Runs, _) if stepped => self.draw_runs(buffer, area),
            (Page::Diagnosis, Some(run)) => self.draw_diagnosis(buffer, area, run),
            (Page::Sites, Some(run)) if run.last.is_some() => self.draw_sites(buffer, area, run),
            (Page::Overview, Some(run)) if run.last.is_some() => self.draw_overview(buffer, area, run),
            _ => self.draw_waiting(buffer, area),
        }
    }

    /// The page before the first step, which may take minutes. The output is then the only sign of life.
    fn draw_waiting(&self, buffer: &mut Buffer, mut area: Rect) {
        let start = self.run().and_then(|run| run.start.as_ref());
        let ended = self.board.done || self.run().is_some_and(|run| run.end.is_some());
        let text = match start {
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
        let lines = ink::prose(&text, PLAIN, area.width);
        ink::put(buffer, ink::take_top(&mut area, lines.len() + 1), &lines);
        if !self.app.output.tail(1).is_empty() {
            self.draw_output(buffer, area, false);
        }
    }

    /// The lines scrolled on a page of `length` lines, which cannot be more than it has to give.
    fn scrolled(&self, length: usize, area: Rect) -> usize {
        let scroll = self.app.scroll.get().min(length.saturating_sub(area.height.into()));
        self.app.scroll.set(scroll);
        scroll
    }

    /// The output's last lines, unwrapped. A single row has no room for a heading.
    fn draw_output_tail(&self, buffer: &mut Buffer, area: Rect) {
        let tail = self.app.output.tail(usize::from(area.height).saturating_sub(1).max(1));
        let mut lines: Vec<_> = tail.iter().map(|line| ink::line(line, PLAIN)).collect();
        match lines.first_mut() {
            Some(only) if area.height == 1 => only.spans.insert(0, ink::span("output ", BOLD)),
            _ => lines.insert(0, ink::heading("output", area.width)),
        }
        ink::put(buffer, area, &lines);
    }

    fn draw_output(&self, buffer: &mut Buffer, mut area: Rect, scrolls: bool) {
        let top = ink::take_top(&mut area, 1);
        let wanted = usize::from(area.height) + if scrolls { self.app.scroll.get() } else { 0 };
        let wrapped =
            |line: &String| if line.is_empty() { vec![Line::default()] } else { ink::prose(line, PLAIN, area.width) };
        let lines: Vec<_> = self.app.output.tail(wanted).iter().flat_map(wrapped).collect();
        let back = if scrolls { self.scrolled(lines.len(), area) } else { 0 };
        let title = if back > 0 { format!("output, {back} lines back") } else { "output".to_owned() };
        ink::put(buffer, top, [&ink::heading(&title, area.width)]);
        let end = lines.len() - back;
        ink::put(buffer, area, &lines[end.saturating_sub(area.height.into())..end]);
        if lines.is_empty() {
            ink::put(buffer, area, [&ink::line("The program has printed nothing.", FAINT)]);
        }
    }
}
