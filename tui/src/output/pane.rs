//! The last lines of output as a terminal would have shown them, without colours.

use std::collections::VecDeque;

use vte::{Params, Parser, Perform};

use super::stream::Stream;

const MAX_LINES: usize = 1_000;
/// A longer line goes on in the next.
const MAX_COLUMNS: usize = 400;

#[derive(Default)]
pub(super) struct Pane {
    /// One per stream, since a character or an escape sequence may be split between two writes.
    parsers: [Parser; 2],
    page: Page,
    revision: u64,
}

impl Pane {
    pub(super) fn feed(&mut self, stream: Stream, bytes: &[u8]) {
        self.revision += 1;
        let parser = &mut self.parsers[stream as usize];
        for (index, piece) in bytes.split(|&byte| byte == b'\n').enumerate() {
            if index > 0 {
                // Binary output can open an escape sequence that would swallow everything after it.
                *parser = Parser::default();
                self.page.new_line();
            }
            parser.advance(&mut self.page, piece);
        }
    }

    pub(super) fn revision(&self) -> u64 {
        self.revision
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let text: usize = self.page.lines.iter().map(|line| line.capacity() * size_of::<char>()).sum();
        text + self.page.lines.capacity() * size_of::<Vec<char>>()
    }

    pub(super) fn tail(&self, count: usize) -> Vec<String> {
        let written = self.page.lines.iter().rposition(|line| !line.is_empty()).map_or(0, |last| last + 1);
        self.page.lines.range(written.saturating_sub(count)..written).map(String::from_iter).collect()
    }
}

/// Lines and a cursor: enough of a terminal for progress bars, nested ones included.
#[derive(Default)]
struct Page {
    lines: VecDeque<Vec<char>>,
    /// How many lines above the last the cursor is.
    up: usize,
    column: usize,
}

impl Page {
    fn line(&mut self) -> &mut Vec<char> {
        if self.lines.is_empty() {
            self.lines.push_back(Vec::new());
        }
        let index = self.lines.len() - 1 - self.up;
        &mut self.lines[index]
    }

    fn new_line(&mut self) {
        self.column = 0;
        if self.up > 0 {
            self.up -= 1;
            return;
        }
        let mut line = if self.lines.len() == MAX_LINES { self.lines.pop_front() } else { None }.unwrap_or_default();
        line.clear();
        self.lines.push_back(line);
    }
}

impl Perform for Page {
    fn print(&mut self, character: char) {
        if self.column >= MAX_COLUMNS {
            self.new_line();
        }
        let column = self.column;
        let line = self.line();
        if line.len() <= column {
            line.resize(column + 1, ' ');
        }
        line[column] = character;
        self.column += 1;
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\r' => self.column = 0,
            b'\t' => self.column = (self.column + 1).next_multiple_of(8),
            0x08 => self.column = self.column.saturating_sub(1),
            // The parser takes these stray bytes of invalid UTF-8 for controls.
            0x80.. => self.print(char::REPLACEMENT_CHARACTER),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, _: &[u8], _: bool, action: char) {
        let number = usize::from(params.iter().flatten().next().copied().unwrap_or(0));
        match action {
            'A' => self.up = (self.up + number.max(1)).min(self.lines.len().saturating_sub(1)),
            'B' => self.up = self.up.saturating_sub(number.max(1)),
            'G' => self.column = number.clamp(1, MAX_COLUMNS) - 1,
            'K' => {
                let kept = if number == 0 { self.column } else { 0 };
                self.line().truncate(kept);
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(pieces: &[&[u8]]) -> Vec<String> {
        let mut pane = Pane::default();
        for piece in pieces {
            pane.feed(Stream::Stderr, piece);
        }
        pane.tail(usize::MAX)
    }

    #[test]
    fn progress_bars_redraw_in_place() {
        assert_eq!(shown(&[b"start\r\n\r 10%|#  |", b"\r100%|###|\n"]), ["start", "100%|###|"]);
        assert_eq!(shown(&[b"epoch 1\n\rbatch 1\x1b[A\repoch 2\n\r\x1b[Kb 2\x1b[A"]), ["epoch 2", "b 2"]);
    }

    #[test]
    fn escape_sequences_vanish_even_when_split_or_never_closed() {
        assert_eq!(shown(&[b"\x1b[3", b"1mred\x1b[2J\x1b]0;title\x07!\n\x1b]52;open\nnext"]), ["red!", "", "next"]);
    }

    #[test]
    fn invalid_utf8_is_marked_and_a_split_character_is_whole() {
        assert_eq!(shown(&[b"a\xff\x9bb \xc3", b"\xa9"]), ["a\u{fffd}\u{fffd}b \u{e9}"]);
    }

    #[test]
    fn a_flood_keeps_only_its_end() {
        let mut pane = Pane::default();
        pane.feed(Stream::Stdout, &vec![b'x'; MAX_COLUMNS * MAX_LINES]);
        let full = pane.heap_bytes();
        pane.feed(Stream::Stdout, &vec![b'y'; MAX_COLUMNS * MAX_LINES]);
        pane.feed(Stream::Stdout, b"\nend\n");
        assert_eq!((pane.heap_bytes(), pane.tail(1)), (full, vec!["end".to_owned()]));
    }
}
