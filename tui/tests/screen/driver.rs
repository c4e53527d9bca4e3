//! Presses keys and reads frames, with no terminal.

use std::time::Instant;

use crossterm::event::{KeyCode, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use leaktop_protocol::command::Command;
use leaktop_tui::{App, Exit, Mode, Output};
use leaktop_view::board::Board;
use leaktop_view::run::Run;
use ratatui::Terminal;
use ratatui::backend::TestBackend;

pub const REPLAY: Mode = Mode::Replay { follow: false };

pub struct Driver {
    pub app: App,
    mode: Mode,
    pub board: Board,
    pub output: Output,
    pub now: Instant,
}

impl Driver {
    pub fn new(mode: Mode, board: Board) -> Self {
        let output = Output::default();
        Self { app: App::new(mode, output.clone()).without_colour(), mode, board, output, now: Instant::now() }
    }

    pub fn in_colour(self) -> Self {
        let app = App::new(self.mode, self.output.clone());
        Self { app, ..self }
    }

    /// Presses the left button on the first cell of this text, in a frame of this size.
    #[track_caller]
    pub fn click(&mut self, text: &str, (width, height): (u16, u16)) {
        let frame = self.frame(width, height).to_string();
        let found =
            frame.lines().enumerate().find_map(|(row, line)| Some((line[..line.find(text)?].chars().count() - 1, row)));
        let (column, row) = found.unwrap_or_else(|| panic!("no {text:?} in\n{frame}"));
        self.point(MouseEventKind::Down(MouseButton::Left), (column as u16, row as u16));
    }

    pub fn point(&mut self, kind: MouseEventKind, (column, row): (u16, u16)) {
        self.app.point(MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE }, &self.board);
    }

    pub fn run(&mut self) -> &mut Run {
        &mut self.board.runs[0]
    }

    pub fn press(&mut self, code: KeyCode) -> Option<Exit> {
        self.app.refresh(&self.board, self.now);
        self.app.press(code.into(), &self.board)
    }

    /// Presses a key for each character, and gives the commands that have been sent since the last call.
    pub fn keys(&mut self, keys: &str) -> Vec<(usize, Command)> {
        self.app.refresh(&self.board, self.now);
        for key in keys.chars() {
            assert_eq!(self.press(if key == '\t' { KeyCode::Tab } else { KeyCode::Char(key) }), None);
        }
        self.app.take_commands()
    }

    pub fn frame(&mut self, width: u16, height: u16) -> TestBackend {
        self.app.refresh(&self.board, self.now);
        let Ok(mut terminal) = Terminal::new(TestBackend::new(width, height));
        let Ok(_) = terminal.draw(|frame| self.app.draw(&self.board, frame.buffer_mut()));
        terminal.backend().clone()
    }

    pub fn text(&mut self) -> String {
        self.frame(80, 24).to_string()
    }

    /// The line of the selected row.
    pub fn selected(&mut self) -> String {
        self.text().lines().find(|line| line.starts_with("\"▸")).unwrap_or_default().to_owned()
    }

    #[track_caller]
    pub fn shows(&mut self, wanted: &str) {
        let text = self.text();
        assert!(text.contains(wanted), "no {wanted:?} in\n{text}");
    }

    #[track_caller]
    pub fn hides(&mut self, unwanted: &str) {
        let text = self.text();
        assert!(!text.contains(unwanted), "{unwanted:?} in\n{text}");
    }
}
