//! The hints at the bottom, the help, and the question on quitting.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::Style;
use ratatui::text::Line;
use ratatui::widgets::{Block, BorderType, Clear, Padding, Widget};

use super::Scene;
use super::ink::{self, ACCENT, BOLD, DOUBTFUL, FAINT, PLAIN};
use crate::Mode;
use crate::app::keys::{BINDINGS, Binding, Offer};
use crate::app::{Dialog, Page};

pub(super) fn key(label: &str, meaning: &str, style: Style) -> Line<'static> {
    Line::from(vec![ink::span(label, ACCENT.bold()), ink::span(format!(" {meaning}"), style)])
}

impl Scene<'_> {
    pub(super) fn draw_footer(&self, buffer: &mut Buffer, area: Rect) {
        if let Some(notice) = &self.app.notice {
            return ink::put(buffer, area, [&ink::line(notice, DOUBTFUL.bold())]);
        }
        let training = self.app.is_training(self.board);
        let offered = |binding: &&Binding| match binding.offer {
            _ if binding.hint.is_empty() => false,
            Offer::Training => training,
            Offer::History => !training || area.width >= 120,
            Offer::Always | Offer::HelpOnly => true,
        };
        let runs = if self.app.is_comparison(self.board) { ("lanes", "lane") } else { ("ranks", "rank") };
        let name_and_item = |page| match page {
            Page::Runs => runs,
            Page::Overview => ("overview", "site"),
            Page::Diagnosis => ("diagnosis", "scroll"),
            Page::Sites => ("sites", "site"),
            Page::Output => ("output", "scroll"),
        };
        let (next_page, moved) = (name_and_item(self.app.page_after(1, self.board)).0, name_and_item(self.page).1);
        let hint = |binding: &Binding| match binding.label {
            "↑↓" => key(binding.label, moved, FAINT),
            "tab" => key(binding.label, next_page, FAINT),
            "space" if self.run().is_some_and(|run| run.paused) => key(binding.label, "resume", FAINT),
            _ => key(binding.label, binding.hint, FAINT),
        };
        let mut hints: Vec<_> = BINDINGS.iter().filter(offered).map(hint).collect();
        // The last hints, help and quit, are the ones to keep.
        while hints.len() > 1 && ink::flow(hints.clone(), area.width).len() > 1 {
            hints.remove(0);
        }
        ink::put(buffer, area, &ink::flow(hints, area.width));
    }

    pub(super) fn draw_dialog(&self, buffer: &mut Buffer, area: Rect, dialog: Dialog) {
        let (title, lines) = match dialog {
            Dialog::Help => {
                let replay = matches!(self.app.mode, Mode::Replay { .. });
                let working = BINDINGS.iter().filter(|binding| !replay || binding.offer != Offer::Training);
                let mut lines: Vec<_> =
                    working.map(|binding| key(&format!("{:>8} ", binding.label), binding.help, PLAIN)).collect();
                lines.push(ink::line("Charts start at their floor, not at zero. ▲ marks a toggle.", FAINT));
                lines.push(ink::line("After a kind, ? means suspected and ✓ means stopped by a fix.", FAINT));
                lines.push(ink::line("Tensors older than the monitor count only if used in the first 3 steps.", FAINT));
                (" Help ", lines)
            }
            Dialog::Quit => (
                " Quit ",
                vec![
                    ink::line("Training is still running. Stop it, or let it go on?", BOLD),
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
        ink::put(buffer, inner, &lines);
    }
}
