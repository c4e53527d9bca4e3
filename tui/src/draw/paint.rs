//! Writes lines into a frame, and shows where they were cut.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use ratatui::text::Line;

use super::areas::{take_left, take_top};
use super::lines::ruled;
use super::style::FAINT;

/// Writes lines from the top of an area. What does not fit ends in an ellipsis.
pub(super) fn put<'a>(buffer: &mut Buffer, area: Rect, lines: impl IntoIterator<Item = &'a Line<'a>>) {
    if area.is_empty() {
        return;
    }
    let mut lines = lines.into_iter().peekable();
    for y in area.top()..area.bottom() {
        let Some(line) = lines.next() else { return };
        let more_below = y + 1 == area.bottom() && lines.peek().is_some();
        let cut = more_below || line.width() > area.width.into();
        let (x, _) = buffer.set_line(area.x, y, line, area.width - u16::from(cut));
        if cut {
            buffer.set_stringn(x, y, "…", 1, FAINT);
        }
    }
}

/// Writes a line against the right edge of an area's first row, if it fits.
pub(super) fn put_right(buffer: &mut Buffer, mut area: Rect, line: &Line) {
    if let Some(gap) = usize::from(area.width).checked_sub(line.width()) {
        take_left(&mut area, gap as u16);
        put(buffer, area, [line]);
    }
}

/// Writes into a cell that nothing has been drawn in.
pub(super) fn fill_blank(buffer: &mut Buffer, position: (u16, u16), glyph: char, style: Style) {
    if buffer[position].symbol() == " " {
        buffer[position].set_char(glyph).set_style(style);
    }
}

/// Draws a piece of a vertical line. Where that crosses a full cell of a chart, the cell's colour stays behind it.
pub(super) fn cross(buffer: &mut Buffer, position: (u16, u16), glyph: char, style: Style) {
    let cell = &mut buffer[position];
    let behind = if cell.symbol() == "█" || cell.bg != Color::Reset { cell.fg } else { Color::Reset };
    cell.reset();
    cell.set_char(glyph).set_style(style).set_bg(behind);
}

/// Draws a titled panel of text.
pub(super) fn panel(buffer: &mut Buffer, mut area: Rect, title: Line<'static>, lines: &[Line]) {
    put(buffer, take_top(&mut area, 1), [&ruled(title, area.width)]);
    put(buffer, area, lines);
}
