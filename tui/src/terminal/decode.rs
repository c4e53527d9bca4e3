//! Turns the bytes that a terminal sends into keys.
//!
//! crossterm's reader is not used: it holds back a key that arrives together with a resize, spins on a terminal that
//! has hung up, and installs a signal handler in the program whose guest we are.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use vte::{Params, Parser, Perform};

const ESCAPE: u8 = 0x1b;

/// The keys in one read of the terminal, which sends each key's bytes together.
pub(crate) fn decode(bytes: &[u8]) -> Vec<KeyEvent> {
    let mut decoder = Decoder::default();
    Parser::new().advance(&mut decoder, bytes);
    if bytes.last() == Some(&ESCAPE) {
        decoder.keys.push(KeyCode::Esc.into());
    }
    decoder.keys
}

#[derive(Default)]
struct Decoder {
    keys: Vec<KeyEvent>,
    /// Whether `ESC O` came last, with which some terminals begin a cursor key.
    shifted: bool,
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
        let code = if std::mem::take(&mut self.shifted) { cursor_key(letter) } else { Some(KeyCode::Char(letter)) };
        self.keys.extend(code.map(KeyEvent::from));
    }

    fn execute(&mut self, byte: u8) {
        self.keys.push(match byte {
            b'\t' => KeyCode::Tab.into(),
            b'\r' | b'\n' => KeyCode::Enter.into(),
            _ => KeyEvent::new(KeyCode::Char(char::from(byte | 0x60)), KeyModifiers::CONTROL),
        });
    }

    fn esc_dispatch(&mut self, _: &[u8], _: bool, byte: u8) {
        self.shifted = byte == b'O';
    }

    fn csi_dispatch(&mut self, params: &Params, _: &[u8], _: bool, letter: char) {
        let code = match (letter, params.iter().flatten().next()) {
            ('~', Some(1 | 7)) => Some(KeyCode::Home),
            ('~', Some(4 | 8)) => Some(KeyCode::End),
            ('~', Some(5)) => Some(KeyCode::PageUp),
            ('~', Some(6)) => Some(KeyCode::PageDown),
            _ => cursor_key(letter),
        };
        self.keys.extend(code.map(KeyEvent::from));
    }
}

#[cfg(test)]
mod tests {
    use KeyCode::{BackTab, Char, End, Enter, Esc, Home, PageDown, Tab, Up};

    use super::*;

    #[test]
    fn each_spelling_of_a_key_is_understood() {
        let keys = decode(b"d\x1b[A\x1bOA\x1b[1;5A\x1b[1~\x1b[F\x1b[6~\t\x1b[Z\r\x1b");
        assert_eq!(keys, [Char('d'), Up, Up, Up, Home, End, PageDown, Tab, BackTab, Enter, Esc].map(KeyEvent::from));
        assert_eq!(decode(b"\x03"), [KeyEvent::new(Char('c'), KeyModifiers::CONTROL)]);
    }

    #[test]
    fn other_keys_are_not_taken_for_letters() {
        assert_eq!(decode(b"\x1bd\x1bOP\x1b[15~\x1b[?1;2c\x1b["), []);
    }
}
