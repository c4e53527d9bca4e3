//! Finds a line of one run in another, whose source has been edited meanwhile.
//!
//! A report has no source but the text of its own lines. Those that are unchanged show how far their neighbours moved.

use std::cmp::Reverse;

use leaktop_protocol::site::{Place, file_name};

/// An edited line is taken for an earlier one at another position only if their texts are this alike, from 0 to 1.
const LEAST_LIKENESS: f64 = 0.6;

/// A place with its text. Where a library's line ran the operator, the text is that line's.
#[derive(Clone, Copy)]
pub struct SourceLine<'a> {
    pub place: &'a Place,
    pub text: Option<&'a str>,
}

impl SourceLine<'_> {
    fn file(&self) -> &str {
        self.place.file.as_deref().unwrap_or_default()
    }

    fn number(&self) -> i64 {
        self.place.line.unwrap_or(0).into()
    }

    /// Two checkouts have different folders, so only the files' names count.
    fn is_in_same_code(&self, other: &Self) -> bool {
        let library = |line: &Self| line.place.library.as_ref().map(|library| file_name(&library.file).to_owned());
        file_name(self.file()) == file_name(other.file())
            && (&self.place.scope, &self.place.op, library(self))
                == (&other.place.scope, &other.place.op, library(other))
    }

    fn shared_folders(&self, other: &Self) -> usize {
        self.file().rsplit('/').zip(other.file().rsplit('/')).take_while(|(one, other)| one == other).count()
    }

    fn library_distance(&self, other: &Self) -> u32 {
        let libraries = self.place.library.as_ref().zip(other.place.library.as_ref());
        libraries.map_or(0, |(one, other)| one.line.abs_diff(other.line))
    }

    pub fn has_same_text(&self, other: &Self) -> bool {
        self.is_in_same_code(other) && self.text.is_some() && self.text == other.text
    }
}

struct Matcher<'a> {
    before: &'a [SourceLine<'a>],
    after: &'a [SourceLine<'a>],
    /// For each line of `after`, the index of its earlier self.
    earlier: Vec<Option<usize>>,
}

/// For each line of `after`, the index of the same line in `before`, if it is there.
pub fn match_lines(before: &[SourceLine], after: &[SourceLine]) -> Vec<Option<usize>> {
    let mut matcher = Matcher { before, after, earlier: vec![None; after.len()] };
    let is_unique = |line: &SourceLine, all: &[SourceLine]| all.iter().filter(|it| it.has_same_text(line)).count() == 1;
    matcher.pair(|old, new, _| old.has_same_text(new) && is_unique(old, before) && is_unique(new, after));
    matcher.pair(|old, new, _| old.has_same_text(new));
    matcher.pair(|old, new, _| {
        let likeness = old.text.zip(new.text).map(|(old, new)| strsim::normalized_levenshtein(old, new));
        old.place.library.is_none() && likeness.is_some_and(|likeness| likeness >= LEAST_LIKENESS)
    });
    matcher.pair(|old, new, offset| offset == 0 && old.library_distance(new) == 0);
    matcher.earlier
}

impl Matcher<'_> {
    /// How far `old` is from where the nearest matched line above or below `new` would put it.
    fn offset(&self, old: &SourceLine, new: &SourceLine) -> u64 {
        let matched = self.after.iter().zip(&self.earlier).filter(|(line, _)| line.file() == new.file());
        let moves = matched
            .filter_map(|(line, &earlier)| Some((line.number(), line.number() - self.before[earlier?].number())));
        let above = moves.clone().filter(|&(number, _)| number <= new.number()).max();
        let below = moves.filter(|&(number, _)| number > new.number()).min();
        let offsets = above.into_iter().chain(below).map(|(_, moved)| (old.number() + moved).abs_diff(new.number()));
        offsets.min().unwrap_or(old.number().abs_diff(new.number()))
    }

    /// Pairs the unmatched lines that pass `test`, the closest first. It is given their offset too.
    fn pair(&mut self, test: impl Fn(&SourceLine, &SourceLine, u64) -> bool) {
        let mut pairs = Vec::new();
        for (new_index, new) in self.after.iter().enumerate() {
            for (old_index, old) in self.before.iter().enumerate().filter(|(_, old)| old.is_in_same_code(new)) {
                let offset = self.offset(old, new);
                let distance = (Reverse(old.shared_folders(new)), old.library_distance(new), offset);
                pairs.extend(test(old, new, offset).then_some((distance, new_index, old_index)));
            }
        }
        pairs.sort_unstable();
        for (_, new_index, old_index) in pairs {
            if self.earlier[new_index].is_none() && !self.earlier.contains(&Some(old_index)) {
                self.earlier[new_index] = Some(old_index);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(before: &[(&str, &'static str)], after: &[(&str, &'static str)]) -> Vec<Option<usize>> {
        let places = [before, after].map(|all| Vec::from_iter(all.iter().map(|line| Place::parse(line.0))));
        let lines = |all: &[(&str, &'static str)], places| {
            Vec::from_iter(all.iter().zip(places).map(|(line, place)| SourceLine { place, text: Some(line.1) }))
        };
        match_lines(&lines(before, &places[0]), &lines(after, &places[1]))
    }

    #[test]
    fn a_line_is_found_after_it_has_moved_or_been_rewritten() {
        let before = [("/ci/1/net.py:9", "return gelu(x)"), ("/ci/1/net.py:8", "x = self.up(x)")];
        let after = [("/ci/2/net.py:10", "x = self.up(x)"), ("/ci/2/net.py:11", "return 0.5 * x * (1 + tanh(x))")];
        assert_eq!(matches(&before, &after), [Some(1), Some(0)]);
    }

    #[test]
    fn an_inserted_line_is_new_and_does_not_take_the_place_of_the_one_that_it_pushed_down() {
        let before = [("net.py:8", "x = self.up(x)"), ("net.py:9", "return gelu(x)")];
        let after = [("net.py:8", "x = self.up(x)"), ("net.py:9", "scores = x @ x.T"), ("net.py:10", "return gelu(x)")];
        assert_eq!(matches(&before, &after), [Some(0), None, Some(1)]);
    }

    #[test]
    fn lines_with_the_same_text_go_by_their_neighbours_and_their_folders() {
        let before = [("a.py:3", "x = relu(x)"), ("a.py:5", "x = relu(x)"), ("a.py:2", "y = embed(x)")];
        let after = [("a.py:5", "x = relu(x)"), ("a.py:7", "x = relu(x)"), ("a.py:4", "y = embed(x)")];
        assert_eq!(matches(&before, &after), [Some(0), Some(1), Some(2)]);
        let before = [("1/text/model.py:3", "x = f(x)"), ("1/image/model.py:9", "x = f(x)")];
        assert_eq!(matches(&before, &[("2/image/model.py:3", "x = f(x)")]), [Some(1)]);
    }
}
