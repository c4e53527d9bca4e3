//! The few ways in which text reaches a frame. All of it passes through here, so none can steer the terminal.

use leaktop_protocol::text::printable;
use leaktop_view::cells::Tone;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use textwrap::core::display_width;

pub(super) const PLAIN: Style = Style::new();
pub(super) const BOLD: Style = Style::new().bold();
pub(super) const FAINT: Style = Style::new().dim();
pub(super) const ACCENT: Style = Style::new().fg(Color::Cyan);
pub(super) const BAD: Style = Style::new().fg(Color::LightRed);
pub(super) const DOUBTFUL: Style = Style::new().fg(Color::Yellow);
pub(super) const GOOD: Style = Style::new().fg(Color::Green);

/// More than a screen can show. It bounds the work on a monstrous name or message.
const MAX_BYTES: usize = 8_000;

fn clipped(text: &str) -> &str {
    let end = (0..=text.len().min(MAX_BYTES)).rfind(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or(0)]
}

pub(super) fn span(text: impl AsRef<str>, style: Style) -> Span<'static> {
    Span::styled(printable(clipped(text.as_ref())).into_owned(), style)
}

pub(super) fn line(text: impl AsRef<str>, style: Style) -> Line<'static> {
    span(text, style).into()
}

/// Text broken to a width, with later lines indented to the end of `lead`.
pub(super) fn paragraph(lead: Span<'static>, text: &str, style: Style, width: u16) -> Vec<Line<'static>> {
    let indent = lead.width();
    let room = usize::from(width).saturating_sub(indent).max(1);
    let mut lead = Some(lead);
    let mut lines = Vec::new();
    for part in clipped(text).lines() {
        let options = textwrap::Options::new(room).word_splitter(textwrap::WordSplitter::NoHyphenation);
        for piece in textwrap::wrap(&printable(part), options) {
            let lead = lead.take().unwrap_or_else(|| Span::raw(" ".repeat(indent)));
            lines.push(Line::from(vec![lead, span(piece, style)]));
        }
    }
    lines
}

pub(super) fn prose(text: &str, style: Style, width: u16) -> Vec<Line<'static>> {
    paragraph(Span::default(), text, style, width)
}

/// As many of `items` as fit, on as many lines as it takes, none of them broken.
pub(super) fn flow(items: impl IntoIterator<Item = Line<'static>>, width: u16) -> Vec<Line<'static>> {
    let mut lines: Vec<Line> = Vec::new();
    for item in items {
        match lines.last_mut() {
            Some(last) if last.width() + 2 + item.width() <= width.into() => {
                last.push_span("  ");
                last.spans.extend(item.spans);
            }
            _ => lines.push(item),
        }
    }
    lines
}

/// Text that is cut at its start if it is too wide, since a place ends in its file and line.
pub(super) fn keep_end(text: &str, width: usize) -> String {
    let text = printable(clipped(text));
    if display_width(&text) <= width {
        return text.into_owned();
    }
    let ends = text.char_indices().rev().map(|(start, _)| &text[start..]);
    format!("…{}", ends.take_while(|end| display_width(end) < width).last().unwrap_or_default())
}

/// Splits up to `height` rows off the top of an area.
pub(super) fn take_top(area: &mut Rect, height: usize) -> Rect {
    let top = Rect { height: height.min(area.height.into()) as u16, ..*area };
    (area.y, area.height) = (top.bottom(), area.height - top.height);
    top
}

/// Splits up to `height` rows off the bottom of an area.
pub(super) fn take_bottom(area: &mut Rect, height: usize) -> Rect {
    let kept = take_top(area, usize::from(area.height).saturating_sub(height));
    std::mem::replace(area, kept)
}

/// Splits up to `width` columns off the left of an area.
pub(super) fn take_left(area: &mut Rect, width: u16) -> Rect {
    let left = Rect { width: width.min(area.width), ..*area };
    (area.x, area.width) = (left.right(), area.width - left.width);
    left
}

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

/// A title, followed by a rule to the edge.
pub(super) fn ruled(mut title: Line<'static>, width: u16) -> Line<'static> {
    if let Some(rest) = usize::from(width).checked_sub(title.width() + 2) {
        title.push_span(span(format!(" {}", "─".repeat(rest + 1)), FAINT));
    }
    title
}

pub(super) fn heading(title: &str, width: u16) -> Line<'static> {
    ruled(line(title, BOLD), width)
}

/// Draws a titled panel of text.
pub(super) fn panel(buffer: &mut Buffer, mut area: Rect, title: Line<'static>, lines: &[Line]) {
    put(buffer, take_top(&mut area, 1), [&ruled(title, area.width)]);
    put(buffer, area, lines);
}

pub(super) fn tone(tone: impl Into<Tone>) -> Style {
    match tone.into() {
        Tone::Plain => PLAIN,
        Tone::Good => GOOD,
        Tone::Doubtful => DOUBTFUL,
        Tone::Bad => BAD,
    }
}
