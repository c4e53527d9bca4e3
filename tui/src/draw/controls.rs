//! The hints at the bottom, the help, and the question on quitting.

use leaktop_protocol::command::FixKind;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::Style;
use ratatui::text::Line;
use ratatui::widgets::{Block, BorderType, Clear, Padding, Widget};

use super::scene::Scene;
use super::style::{ACCENT, BOLD, DOUBTFUL, FAINT, PLAIN};
use super::{lines, paint};
use crate::app::keys::{BINDINGS, Binding, Purpose, fix_label};
use crate::app::requests::refusal;
use crate::app::{Dialog, Page};
use crate::mode::Mode;

pub(super) fn key(label: &str, meaning: &str, style: Style) -> Line<'static> {
    Line::from(vec![lines::span(label, ACCENT.bold()), lines::span(format!(" {meaning}"), style)])
}

impl Scene<'_> {
    pub(super) fn draw_footer(&self, buffer: &mut Buffer, area: Rect) {
        if let Some(notice) = &self.app.notice {
            return paint::put(buffer, area, [&lines::line(notice, DOUBTFUL.bold())]);
        }
        if self.app.listing.is_typing {
            let filter = Line::from(vec![
                lines::span("show the lines with: ", BOLD),
                lines::span(format!("{}▏", self.app.listing.filter), PLAIN),
            ]);
            return paint::put(
                buffer,
                area,
                &lines::flow([filter, key("enter", "keep", FAINT), key("esc", "show all", FAINT)], area.width),
            );
        }
        let selected = self.run().and_then(|run| Some((run, self.app.rows.get(self.app.selected)?.finding(run)?)));
        let is_refused = |fix| {
            selected.is_some_and(|(run, finding)| run.has_refused(fix, finding))
                || self.run().and_then(refusal).is_some_and(|trial| trial.fix == fix)
        };
        let training = self.app.is_training(self.board);
        let offered = |binding: &&Binding| match binding.purpose {
            _ if [FixKind::NoGrad, FixKind::Detach]
                .into_iter()
                .any(|fix| binding.label == fix_label(fix) && is_refused(fix)) =>
            {
                false
            }
            Purpose::Training if self.page == Page::Sites => training && ["n", "d"].contains(&binding.label),
            Purpose::Rows => self.page != Page::Timeline,
            Purpose::Training | Purpose::Program => training && self.page != Page::Timeline,
            Purpose::History => self.page != Page::Timeline && (!training || area.width >= 120),
            Purpose::Cursor => self.page == Page::Timeline || !training || area.width >= 120,
            Purpose::Sites => self.page == Page::Sites,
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
                (
                    " Help ",
                    working.map(|binding| key(&format!("{:>8} ", binding.label), help(binding), PLAIN)).collect(),
                )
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
