//! A source file's bytes as text that can be parsed, and back without loss.
//!
//! Python and Rust allow only encodings that extend ASCII, and an edit adds only ASCII. So the encoding need not be
//! known: every other byte stands as a letter of its own, which may be part of a name, a string or a comment.

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// Moves the bytes from 0x80 on to the letters of Latin Extended-A.
const SHIFT: u32 = 0x80;

/// What was taken out of a file's bytes to make its text.
#[derive(Clone, Copy, Debug)]
pub struct Form {
    has_mark: bool,
    /// Python takes a lone carriage return for the end of a line, but the parser does not.
    has_only_returns: bool,
}

/// Each byte as one letter.
pub fn letters(bytes: &[u8]) -> String {
    let letter = |&byte: &u8| char::from_u32(u32::from(byte) + if byte.is_ascii() { 0 } else { SHIFT });
    bytes.iter().filter_map(letter).collect()
}

pub fn decode(bytes: &[u8]) -> (String, Form) {
    let form = Form {
        has_mark: bytes.starts_with(BYTE_ORDER_MARK),
        has_only_returns: !bytes.contains(&b'\n') && bytes.contains(&b'\r'),
    };
    let text = letters(bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes));
    (if form.has_only_returns { text.replace('\r', "\n") } else { text }, form)
}

pub fn encode(text: &str, form: Form) -> Vec<u8> {
    let byte = |letter: char| match letter {
        '\n' if form.has_only_returns => b'\r',
        _ if letter.is_ascii() => letter as u8,
        _ => (u32::from(letter) - SHIFT) as u8,
    };
    let mark = if form.has_mark { BYTE_ORDER_MARK } else { &[] };
    mark.iter().copied().chain(text.chars().map(byte)).collect()
}
