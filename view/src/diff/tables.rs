//! A diff as a headline and tables, which every form lays out in its own way.

use leaktop_protocol::text::{UNKNOWN, bytes, count, counted, printable, signed_bytes};

use super::leaks::{Fate, LeakChange};
use super::peaks::{Bytes, LineChange};
use super::{Diff, Outcome, Side};
use crate::headline::Tone;
use crate::peak_rows::place_label;
use crate::unit::Unit;

/// A table shows this many of the parts that gained, and this many of those that lost. The JSON has all.
const MOST_GAINS: usize = 8;
const MOST_LOSSES: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Column {
    Words,
    Figure,
    /// Text from the user's program.
    Code,
}

pub struct Table {
    pub columns: Vec<(&'static str, Column)>,
    pub rows: Vec<Vec<String>>,
    /// What has been left out.
    pub rest: Option<String>,
}

fn percent(before: f64, after: f64) -> Option<String> {
    let percent = 100.0 * (after - before) / before;
    percent.is_finite().then(|| format!("{percent:+.*}%", usize::from(percent.abs() < 10.0)))
}

fn figures(Bytes { before, after, change }: Bytes) -> [String; 3] {
    let at_least = if before.is_none() || after.is_none() { " or more" } else { "" };
    let size = |size: Option<u64>| size.map_or("small".to_owned(), bytes);
    [signed_bytes(change as f64) + at_least, size(before), size(after)]
}

/// `rows` are sorted by their change, and each has a cell for each of `labels`.
fn parts(labels: &[(&'static str, Column)], rows: Vec<(Bytes, Vec<String>)>) -> Table {
    let (total, gains) = (rows.len(), rows.iter().filter(|row| row.0.change > 0).count());
    let is_shown =
        |index: usize| index < gains.min(MOST_GAINS) || index >= gains.max(total.saturating_sub(MOST_LOSSES));
    let shown = rows.into_iter().enumerate().filter(|(index, _)| is_shown(*index));
    let rows: Vec<_> = shown.map(|(_, (bytes, labels))| figures(bytes).into_iter().chain(labels).collect()).collect();
    let rest = (total > rows.len()).then(|| format!("and {}", counted((total - rows.len()) as u64, "smaller change")));
    let columns = ["change", "before", "after"].map(|heading| (heading, Column::Figure));
    Table { columns: [&columns, labels].concat(), rows, rest }
}

fn line_labels(line: &LineChange) -> Vec<String> {
    let source = if line.is_gone && line.place.line.is_some() { " (as it was)" } else { "" };
    vec![place_label(&line.place) + source, line.text.clone().unwrap_or_default()]
}

fn leak_cells(leak: &LeakChange) -> Vec<String> {
    let fate = match leak.fate {
        Fate::New => "new",
        Fate::Stays => "still there",
        Fate::Gone => "gone",
        Fate::NotSeen => "not seen, in too few steps",
    };
    let doubt = if leak.is_confirmed { "" } else { ", unproven" };
    vec![format!("{fate}{doubt}"), leak.summary.clone(), leak.text.clone().unwrap_or_default()]
}

impl Diff {
    /// `The peak rose by 25%, from 4.0 GiB to 5.0 GiB; 1 new leak`.
    pub(super) fn headline(&self) -> String {
        let peak = match self.before.peak.zip(self.after.peak) {
            None => "The peaks cannot be compared".to_owned(),
            Some((before, after)) if before == after => format!("The peak is unchanged at {}", bytes(after)),
            Some((before, after)) => {
                let by = percent(before as f64, after as f64).map_or(String::new(), |by| format!(" ({by})"));
                let way = if after > before { "rose" } else { "fell" };
                format!("The peak {way} by {}{by} to {}", bytes(after.abs_diff(before)), bytes(after))
            }
        };
        let with = |fate| self.leaks.iter().filter(|leak| leak.fate == fate && leak.is_confirmed).count() as u64;
        let new = (with(Fate::New) > 0).then(|| counted(with(Fate::New), "new leak"));
        let gone = (with(Fate::Gone) > 0).then(|| counted(with(Fate::Gone), "leak") + " gone");
        [Some(peak), new, gone].into_iter().flatten().collect::<Vec<_>>().join("; ")
    }

    /// What the gate says, in a word and in full, and how good that is.
    pub(super) fn judgement(&self) -> Option<(&'static str, String, Tone)> {
        let gate = self.gate.as_ref()?;
        let (word, tone) = match gate.outcome {
            Outcome::Passed => ("PASSED", Tone::Good),
            Outcome::Unproven => ("NOT SHOWN TO PASS", Tone::Doubtful),
            Outcome::Failed => ("FAILED", Tone::Bad),
        };
        Some((word, gate.reasons.join("; "), tone))
    }

    fn overall(&self) -> Table {
        let sides = [&self.before, &self.after];
        let words =
            |name: &str, read: &dyn Fn(&Side) -> String| [vec![name.to_owned()], sides.map(read).into()].concat();
        let figure = |name, unit: Unit, read: fn(&Side) -> Option<f64>| {
            let change = read(&self.before).zip(read(&self.after)).and_then(|(before, after)| percent(before, after));
            let row = words(name, &|side| read(side).map_or(UNKNOWN.to_owned(), |value| unit.value(value)));
            [row, vec![change.unwrap_or_default()]].concat()
        };
        let plain = |name, read: &dyn Fn(&Side) -> String| [words(name, read), vec![String::new()]].concat();
        let rows = vec![
            figure("peak", Unit::Bytes, |side| side.peak.map(|peak| peak as f64)),
            figure("step time", Unit::Millis, |side| side.ms_per_step),
            plain("steps", &|side| count(side.steps)),
            plain("verdict", &|side| side.verdict.to_string()),
        ];
        let columns = vec![
            ("", Column::Words),
            ("before", Column::Figure),
            ("after", Column::Figure),
            ("change", Column::Figure),
        ];
        Table { columns, rows, rest: None }
    }

    /// Those that have any rows. No cell holds a control character.
    pub(super) fn tables(&self) -> Vec<Table> {
        let lines = self.peak.lines.iter().map(|line| (line.bytes, line_labels(line)));
        let roles = self.peak.roles.iter().map(|role| (role.bytes, vec![role.role.to_string()]));
        let modules = self.peak.modules.iter().map(|module| (module.bytes, vec![module.name.clone()]));
        let mut tables = vec![
            parts(&[("peak by line", Column::Code), ("", Column::Code)], lines.collect()),
            Table {
                columns: vec![("leak", Column::Words), ("", Column::Code), ("", Column::Code)],
                rows: self.leaks.iter().map(leak_cells).collect(),
                rest: None,
            },
            parts(&[("peak by role", Column::Words)], roles.collect()),
            parts(&[("peak by module", Column::Code)], modules.collect()),
            self.overall(),
        ];
        tables.retain(|table| !table.rows.is_empty());
        let cells = tables.iter_mut().flat_map(|table| table.rows.iter_mut().flatten());
        cells.for_each(|cell| *cell = printable(cell).into_owned());
        tables
    }
}
