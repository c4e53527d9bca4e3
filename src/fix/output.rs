//! Compares what two runs have printed.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use bstr::ByteSlice;
use regex::bytes::Regex;

/// A line of output is quoted up to this many characters.
const LONGEST_QUOTE: usize = 100;

/// An address, a time with or without its date, or a plain number. Padding goes with it, since that changes with its width.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?-u) *(0x[0-9a-f]+|(\d{4}-\d\d-\d\d[ T])?\d+(:\d\d)+([.,]\d+)?|\d+(\.\d+)?) *";
    Regex::new(pattern).expect("the pattern is valid")
});

/// A line's text between its numbers, and the numbers.
fn split(line: &[u8]) -> (Vec<u8>, Vec<&[u8]>) {
    (
        NUMBER.replace_all(line, b"\0").into_owned(),
        NUMBER.find_iter(line).map(|it| it.as_bytes().trim_ascii()).collect(),
    )
}

/// The numbers that differ between two runs of the same program, as timings do. Each is known by the text of its line
/// and by its position there.
#[derive(Debug, Default)]
pub struct Noise(BTreeSet<(Vec<u8>, usize)>);

impl Noise {
    /// `None` if the outputs differ in more than numbers.
    pub fn between(first: &[u8], second: &[u8]) -> Option<Self> {
        let (first, second) =
            (Vec::from_iter(first.lines_with_terminator()), Vec::from_iter(second.lines_with_terminator()));
        (first.len() == second.len()).then_some(())?;
        let mut noise = BTreeSet::new();
        for (one, other) in first.into_iter().zip(second).filter(|(one, other)| one != other) {
            let ((text, ours), (other_text, theirs)) = (split(one), split(other));
            (text == other_text && ours.len() == theirs.len()).then_some(())?;
            noise.extend((0..ours.len()).filter(|&at| ours[at] != theirs[at]).map(|at| (text.clone(), at)));
        }
        Some(Self(noise))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn explains(&self, one: &[u8], other: &[u8]) -> bool {
        let ((text, ours), (other_text, theirs)) = (split(one), split(other));
        let is_noisy = |at| self.0.contains(&(text.clone(), at));
        let numbers = || 0..ours.len();
        text == other_text
            && ours.len() == theirs.len()
            && numbers().any(is_noisy)
            && numbers().all(|at| ours[at] == theirs[at] || is_noisy(at))
    }

    /// The first line that differs, before and after. With `is_partial`, either run may have printed more.
    pub fn first_difference(&self, before: &[u8], after: &[u8], is_partial: bool) -> Option<[String; 2]> {
        let (mut before, mut after) = (before.lines_with_terminator(), after.lines_with_terminator());
        let quote = |line: Option<&[u8]>| match line {
            Some(line) => format!("`{}`", String::from_iter(line.trim_end().chars().take(LONGEST_QUOTE))),
            None => "nothing".to_owned(),
        };
        loop {
            match (before.next(), after.next()) {
                (None, None) => return None,
                (None, _) | (_, None) if is_partial => return None,
                (Some(one), Some(other)) if one == other || self.explains(one, other) => {}
                (Some(one), Some(other)) if is_partial && (one.starts_with(other) || other.starts_with(one)) => {}
                (one, other) => return Some([quote(one), quote(other)]),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_numbers_that_vary_by_themselves_may_differ() {
        let before = b"epoch 1: loss 0.51, 9.8 s\nepoch 2: loss 0.42, 9.9 s\n";
        let noise =
            Noise::between(before, b"epoch 1: loss 0.51, 10.1 s\nepoch 2: loss 0.42, 9.9 s\n").expect("numbers");
        let difference = |after: &[u8], is_partial| noise.first_difference(before, after, is_partial).map(|[_, it]| it);
        assert_eq!(difference(b"epoch 1: loss 0.51, 7 s\nepoch 2: loss 0.42, 7.5 s\n", false), None);
        assert_eq!(difference(b"epoch 1: loss 0.52, 9.8 s\n", true).as_deref(), Some("`epoch 1: loss 0.52, 9.8 s`"));
        assert_eq!(difference(b"epoch 1: loss 0.51, 9.8 s\n", false).as_deref(), Some("nothing"));
        assert_eq!(difference(b"epoch 1: loss 0.51, 9.8 s\n", true), None);
    }

    #[test]
    fn a_time_and_an_address_are_one_number_each() {
        let first = b"2026-01-31 23:59:48,223 <Net at 0x7f1a> 0.5";
        let noise = Noise::between(first, b"2026-01-31 23:59:55,010 <Net at 0x7fbb> 0.5").expect("numbers");
        assert_eq!(noise.first_difference(first, b"2026-02-01 00:00:01,928 <Net at 0x70c3> 0.5", false), None);
        assert!(noise.first_difference(first, b"2026-02-01 00:00:01,928 <Net at 0x70c3> 0.6", false).is_some());
    }

    #[test]
    fn a_program_that_repeats_itself_is_held_to_every_byte() {
        let noise = Noise::between(b"a 1\n", b"a 1\n").expect("no noise");
        for after in [&b"a  1\n"[..], b"a 1", b"a 1.0\n", b"a 1\n\n"] {
            assert!(noise.first_difference(b"a 1\n", after, false).is_some());
        }
        assert!(Noise::between(b"heads\n", b"tails\n").is_none());
    }
}
