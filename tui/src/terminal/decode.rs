//! Turns the bytes that a terminal sends into keys and clicks.
//!
//! crossterm's reader is not used: it holds back a key that arrives together with a resize, spins on a terminal that
//! has hung up, and installs a signal handler in the program whose guest we are.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use vte::{Params, Parser, Perform};

const ESCAPE: u8 = 0x1b;
const DELETE: u8 = 0x7f;
const OLD_MOUSE_REPORT: &[u8] = b"\x1b[M";

/// The events in one read of the terminal, which sends the bytes of each together.
pub(crate) fn decode(bytes: &[u8]) -> Vec<Event> {
    let (mut decoder, mut parser, mut rest) = (Decoder::default(), Parser::new(), bytes);
    // A terminal that lacks the mouse reports that we ask for sends three raw bytes after this, which would pass for keys.
    while let Some(start) = rest.windows(OLD_MOUSE_REPORT.len()).position(|window| window == OLD_MOUSE_REPORT) {
        parser.advance(&mut decoder, &rest[..start]);
        rest = rest.get(start + OLD_MOUSE_REPORT.len() + 3..).unwrap_or_default();
    }
    parser.advance(&mut decoder, rest);
    if rest.last() == Some(&ESCAPE) {
        decoder.push(KeyCode::Esc);
    }
    decoder.events
}

#[derive(Default)]
struct Decoder {
    events: Vec<Event>,
    /// Whether `ESC O` came last, with which some terminals begin a cursor key.
    shifted: bool,
}

impl Decoder {
    fn push(&mut self, key: impl Into<KeyEvent>) {
        self.events.push(Event::Key(key.into()));
    }
}

/// The parameters of a press in the SGR form: the button, and the column and the row from 1.
fn mouse(params: &Params) -> Option<MouseEvent> {
    let mut numbers = params.iter().flatten().copied();
    let kind = match numbers.next()? {
        0 => MouseEventKind::Down(MouseButton::Left),
        64 => MouseEventKind::ScrollUp,
        65 => MouseEventKind::ScrollDown,
        _ => return None,
    };
    let (column, row) = (numbers.next()?.checked_sub(1)?, numbers.next()?.checked_sub(1)?);
    Some(MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE })
}

fn cursor_key(letter: char) -> Option<KeyCode> {
    Some(match letter {
        'A' => KeyCode::Up,
        'B' => KeyCode::Down,
        'C' => KeyCode::Right,
        'D' => KeyCode::Left,
        'F' => KeyCode::End,
        'H' => KeyCode::Home,
        'Z' => KeyCode::BackTab,
        _ => return None,
    })
}

impl Perform for Decoder {
    fn print(&mut self, letter: char) {
        let plain = if letter == DELETE.into() { KeyCode::Backspace } else { KeyCode::Char(letter) };
        let code = if std::mem::take(&mut self.shifted) { cursor_key(letter) } else { Some(plain) };
        code.into_iter().for_each(|code| self.push(code));
    }

    fn execute(&mut self, byte: u8) {
        self.push(match byte {
            0x08 | DELETE => KeyCode::Backspace.into(),
            b'\t' => KeyCode::Tab.into(),
            b'\r' | b'\n' => KeyCode::Enter.into(),
            _ => KeyEvent::new(KeyCode::Char(char::from(byte | 0x60)), KeyModifiers::CONTROL),
        });
    }

    fn esc_dispatch(&mut self, _: &[u8], _: bool, byte: u8) {
        self.shifted = byte == b'O';
    }

    fn csi_dispatch(&mut self, params: &Params, marker: &[u8], _: bool, letter: char) {
        if marker == b"<" {
            return self.events.extend(mouse(params).filter(|_| letter == 'M').map(Event::Mouse));
        }
        let code = match (letter, params.iter().flatten().next()) {
            ('~', Some(1 | 7)) => Some(KeyCode::Home),
            ('~', Some(4 | 8)) => Some(KeyCode::End),
            ('~', Some(5)) => Some(KeyCode::PageUp),
            ('~', Some(6)) => Some(KeyCode::PageDown),
            _ => cursor_key(letter),
        };
        code.into_iter().for_each(|code| self.push(code));
    }
}

#[cfg(test)]
mod tests {
    use KeyCode::{BackTab, Char, End, Enter, Esc, Home, PageDown, Tab, Up};

    use super::*;

    #[test]
    fn each_spelling_of_a_key_is_understood() {
        let keys = decode(b"d\x1b[A\x1bOA\x1b[1;5A\x1b[1~\x1b[F\x1b[6~\t\x1b[Z\r\x1b");
        assert_eq!(
            keys,
            [Char('d'), Up, Up, Up, Home, End, PageDown, Tab, BackTab, Enter, Esc].map(|code| Event::Key(code.into()))
        );
        assert_eq!(decode(b"\x03"), [Event::Key(KeyEvent::new(Char('c'), KeyModifiers::CONTROL))]);
        assert_eq!(decode(b"\x7f"), [Event::Key(KeyCode::Backspace.into())]);
    }

    #[test]
    fn a_press_of_the_mouse_is_understood_and_never_taken_for_keys() {
        let press = MouseEvent { kind: MouseEventKind::ScrollDown, column: 9, row: 0, modifiers: KeyModifiers::NONE };
        assert_eq!(decode(b"\x1b[<65;10;1M\x1b[<0;3;3m\x1b[M d!"), [Event::Mouse(press)]);
    }

    #[test]
    fn other_keys_are_not_taken_for_letters() {
        assert_eq!(decode(b"\x1bd\x1bOP\x1b[15~\x1b[?1;2c\x1b["), []);
    }
}
