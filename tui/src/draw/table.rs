//! Columns of text with a selected row, shared by the tables of sites, lanes and ranks.

use std::ops::Range;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::style::{ACCENT, BOLD, FAINT};
use super::{areas, lines, paint};

const GAP: u16 = 2;

/// The rows to show of `count`, so that `selected` is among them.
pub(super) fn visible(count: usize, selected: usize, room: usize) -> Range<usize> {
    let start = selected.saturating_sub(room / 2).min(count.saturating_sub(room));
    start..count.min(start + room)
}

pub(super) struct Table {
    /// The first is the table's title.
    pub(super) headings: Vec<String>,
    /// The columns that hold figures, and so align to the right.
    pub(super) figures: Range<usize>,
    pub(super) rows: Vec<Vec<Line<'static>>>,
    pub(super) selected: Option<usize>,
}

impl Table {
    fn widths(&self) -> Vec<u16> {
        let widest = |(column, heading): (usize, &String)| {
            let cells = self.rows.iter().map(|row| row[column].width());
            cells.fold(heading.chars().count(), usize::max).min(200) as u16
        };
        self.headings.iter().enumerate().map(widest).collect()
    }

    /// The width at which nothing is cut.
    pub(super) fn width(&self) -> u16 {
        self.widths().iter().filter(|&&width| width > 0).map(|width| width + GAP).sum()
    }

    /// Leaves out the `spare` columns, in that order, until the rest fits.
    pub(super) fn drop_columns(&mut self, spare: &[usize], width: u16) {
        let widths = self.widths();
        let mut excess = self.width().saturating_sub(width);
        let mut gone = Vec::new();
        for &column in spare {
            if excess > 0 {
                excess = excess.saturating_sub(widths[column] + GAP);
                gone.push(column);
            }
        }
        gone.sort_unstable();
        for &column in gone.iter().rev() {
            self.headings.remove(column);
            self.rows.iter_mut().for_each(|row| drop(row.remove(column)));
            self.figures.start -= usize::from(column < self.figures.start);
            self.figures.end -= usize::from(column < self.figures.end);
        }
    }

    /// Gives the area of each row.
    pub(super) fn draw(&self, buffer: &mut Buffer, mut area: Rect) -> Vec<Rect> {
        let widths = self.widths();
        let top = areas::take_top(&mut area, 1);
        paint::put(buffer, top, [&lines::line("─".repeat(top.width.into()), FAINT)]);
        let mut rest = top;
        for (column, (heading, &width)) in self.headings.iter().zip(&widths).enumerate() {
            let cell = areas::take_left(&mut rest, width + GAP);
            match column {
                0 => paint::put(buffer, cell, [&lines::line(format!("{heading} "), BOLD.not_dim())]),
                _ if heading.is_empty() => {}
                _ => {
                    let shifted = Rect { x: cell.x + 1, width: width + GAP, ..cell }.intersection(top);
                    let after = if shifted.width == width + GAP { " " } else { "" };
                    self.put_cell(buffer, shifted, column, &lines::line(format!(" {heading}{after}"), FAINT));
                }
            }
        }
        let rows = Vec::from_iter(self.rows.iter().map(|_| areas::take_top(&mut area, 1)));
        for (index, (row, mut rest)) in self.rows.iter().zip(rows.iter().copied()).enumerate() {
            if self.selected == Some(index) {
                buffer.set_style(rest, BOLD);
                paint::put(buffer, rest, [&lines::line("▸", ACCENT)]);
            }
            for (column, (cell, &width)) in row.iter().zip(&widths).enumerate() {
                areas::take_left(&mut rest, GAP);
                self.put_cell(buffer, areas::take_left(&mut rest, width), column, cell);
            }
        }
        rows
    }

    fn put_cell(&self, buffer: &mut Buffer, area: Rect, column: usize, cell: &Line) {
        if self.figures.contains(&column) {
            paint::put_right(buffer, area, cell);
        } else {
            paint::put(buffer, area, [cell]);
        }
    }
}
