//! The hints at the bottom, the help, and the question on quitting.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::Style;
use ratatui::text::Line;
use ratatui::widgets::{Block, BorderType, Clear, Padding, Widget};

use super::scene::Scene;
use super::style::{ACCENT, BOLD, DOUBTFUL, FAINT, PLAIN};
use super::{lines, paint};
use crate::app::Dialog;
use crate::app::keys::{BINDINGS, Binding, Purpose};
use crate::mode::Mode;

/// With the keys, it fills a screen of 24 rows.
const LEGEND: [&str; 2] = [
    "Charts start at their floor. ░ step's peak, ▲ toggle, ? suspected, ✓ fixed.",
    "Tensors older than the monitor count only if used in the first 3 steps.",
];

pub(super) fn key(label: &str, meaning: &str, style: Style) -> Line<'static> {
    Line::from(vec![lines::span(label, ACCENT.bold()), lines::span(format!(" {meaning}"), style)])
}

impl Scene<'_> {
    pub(super) fn draw_footer(&self, buffer: &mut Buffer, area: Rect) {
        if let Some(notice) = &self.app.notice {
            return paint::put(buffer, area, [&lines::line(notice, DOUBTFUL.bold())]);
        }
        let training = self.app.is_training(self.board);
        let offered = |binding: &&Binding| match binding.purpose {
            Purpose::Training | Purpose::Program => training,
            Purpose::History => !training || area.width >= 120,
            Purpose::Always => true,
        };
        let hint = |binding: &Binding| Some(key(binding.label, binding.hint?(self.app, self.board), FAINT));
        let mut hints: Vec<_> = BINDINGS.iter().filter(offered).filter_map(hint).collect();
        // The last hints, help and quit, are the ones to keep.
        while hints.len() > 1 && lines::flow(hints.clone(), area.width).len() > 1 {
            hints.remove(0);
        }
        paint::put(buffer, area, &lines::flow(hints, area.width));
    }

    pub(super) fn draw_dialog(&self, buffer: &mut Buffer, area: Rect, dialog: Dialog) {
        let (title, lines) = match dialog {
            Dialog::Help => {
                let replay = matches!(self.app.mode, Mode::Replay { .. });
                let visiting = self.app.mode == Mode::Visiting;
                let working = BINDINGS.iter().filter(|binding| match binding.purpose {
                    Purpose::Training => !replay,
                    Purpose::Program => !replay && !visiting,
                    _ => true,
                });
                let help = |binding: &Binding| match binding.label {
                    "q" if visiting => "leave, and let the job go on (also Ctrl-C)",
                    _ => binding.help,
                };
                let mut lines: Vec<_> =
                    working.map(|binding| key(&format!("{:>8} ", binding.label), help(binding), PLAIN)).collect();
                lines.extend(LEGEND.map(|text| lines::line(text, FAINT)));
                (" Help ", lines)
            }
            Dialog::Leave => (
                " Leave ",
                vec![
                    lines::line("The job goes on. Shall its fix stay on?", BOLD),
                    Line::default(),
                    key("  k ", "keep it on, and leaktop in the job with it", PLAIN),
                    key("  o ", "switch it off, so that the leak returns", PLAIN),
                    key("esc ", "keep watching", PLAIN),
                ],
            ),
            Dialog::Quit => (
                " Quit ",
                vec![
                    lines::line("Training is still running. Stop it, or let it go on?", BOLD),
                    Line::default(),
                    key("  s ", "stop training", PLAIN),
                    key("  l ", "leave it running, without the screen", PLAIN),
                    key("esc ", "keep watching", PLAIN),
                ],
            ),
        };
        let width = lines.iter().map(Line::width).max().unwrap_or(0) as u16 + 4;
        let area = area.centered(Constraint::Length(width), Constraint::Length(lines.len() as u16 + 2));
        let block = Block::bordered().border_type(BorderType::Rounded).title(title).padding(Padding::horizontal(1));
        let inner = block.inner(area);
        Clear.render(area, buffer);
        block.render(area, buffer);
        paint::put(buffer, inner, &lines);
    }
}
