//! Makes lines of text. All text passes through here and loses its control characters, so none can steer the terminal.

use leaktop_protocol::text::printable;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use textwrap::core::display_width;

use super::style::{BOLD, FAINT, PLAIN};

pub(super) type Lines = Vec<Line<'static>>;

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

pub(super) fn labelled(label: &str, text: &str, width: u16) -> Lines {
    paragraph(span(label, BOLD), text, PLAIN, width)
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

/// Two columns of lines, two cells apart. The left one is cut or padded to `width`.
pub(super) fn side_by_side(left: Lines, right: Lines, width: u16) -> Lines {
    let rows = left.len().max(right.len());
    let padded = |lines: Lines| lines.into_iter().chain(std::iter::repeat_with(Line::default));
    let join = |(left, right): (Line<'static>, Line<'static>)| {
        let mut line = keep_start(left, width.into());
        line.push_span(" ".repeat((usize::from(width) + 2).saturating_sub(line.width())));
        line.extend(right.spans);
        line
    };
    padded(left).zip(padded(right)).take(rows).map(join).collect()
}

fn keep_start(line: Line<'static>, width: usize) -> Line<'static> {
    if line.width() <= width {
        return line;
    }
    let mut room = width.saturating_sub(1);
    let fitting = line.styled_graphemes(Style::new()).map_while(|grapheme| {
        room = room.checked_sub(display_width(grapheme.symbol))?;
        Some(Span::styled(grapheme.symbol.to_owned(), grapheme.style))
    });
    fitting.chain([span("…", FAINT)]).collect()
}
