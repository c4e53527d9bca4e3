//! Figures and foreign text as every output words them.

use std::borrow::Cow;

use humansize::{BINARY, format_size};

/// Stands for a figure that could not be measured.
pub const UNKNOWN: &str = "unknown";
/// Stands for a count that an old recording lacks.
pub const NOT_TAKEN: &str = "not taken";

/// `2.1 MiB`.
pub fn bytes(bytes: u64) -> String {
    format_size(bytes, BINARY.decimal_places(1))
}

/// `2.1 MiB` or `178 MiB`: at most eight characters.
pub fn short_bytes(size: u64) -> String {
    Some(bytes(size)).filter(|text| text.len() <= 8).unwrap_or_else(|| format_size(size, BINARY.decimal_places(0)))
}

/// `1,284`.
pub fn count(count: u64) -> String {
    let digits = count.to_string();
    let mut grouped = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

/// `1 tensor`, `1,284 tensors`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// `+2.1 MiB`, `-8 B`.
pub fn signed_bytes(change: f64) -> String {
    let sign = if change <= -0.5 { '-' } else { '+' };
    format!("{sign}{}", bytes(change.abs().round() as u64))
}

/// `+1,284`, `+3`, `+0.05`.
pub fn signed_count(change: f64) -> String {
    let size = change.abs();
    let digits = match size {
        10.0.. => count(size.round() as u64),
        0.1.. => ((size * 10.0).round() / 10.0).to_string(),
        _ => ((size * 1000.0).round() / 1000.0).to_string(),
    };
    format!("{}{digits}", if change < 0.0 && digits != "0" { '-' } else { '+' })
}

/// `40 s`, `9 min`, `3 h`, `12 days`.
pub fn duration(seconds: f64) -> String {
    match seconds {
        ..90.0 => format!("{seconds:.0} s"),
        ..5_400.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.0} h", seconds / 3_600.0),
        _ => format!("{} days", count((seconds / 86_400.0).round() as u64)),
    }
}

/// As [`duration`], on a coarse scale, so that an estimate that wavers reads the same.
pub fn rough_duration(seconds: f64) -> String {
    const SCALE: [(&str, f64, &[u32]); 3] = [
        ("s", 1.0, &[1, 2, 5, 10, 20, 30]),
        ("min", 60.0, &[1, 2, 3, 5, 7, 10, 15, 20, 30, 45]),
        ("h", 3_600.0, &[1, 2, 3, 5, 8, 12, 18, 24, 36]),
    ];
    let marks = SCALE.iter().flat_map(|&(unit, length, marks)| {
        marks.iter().map(move |&mark| ((seconds.max(1.0) / (f64::from(mark) * length)).ln().abs(), mark, unit))
    });
    match marks.min_by(|one, other| one.0.total_cmp(&other.0)) {
        Some((_, mark, unit)) if seconds < 172_800.0 => format!("{mark} {unit}"),
        _ => duration(seconds),
    }
}

/// Text from the user's program, with every character that could steer a terminal made visible.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(steers) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::new();
    for c in text.chars() {
        match c {
            '\t' => shown.push(' '),
            c if steers(c) => shown.extend(c.escape_default()),
            c => shown.push(c),
        }
    }
    Cow::Owned(shown)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_short_and_keep_slow_rates() {
        assert_eq!(count(1_234_567), "1,234,567");
        assert_eq!([2_200_000, 186_200_000].map(short_bytes), ["2.1 MiB", "178 MiB"]);
        assert_eq!(signed_count(0.05), "+0.05");
        assert_eq!(signed_count(-0.0001), "+0");
        assert_eq!(duration(540.0), "9 min");
        assert_eq!([0.0, 530.0, 600.0, 700.0].map(rough_duration), ["1 s", "10 min", "10 min", "10 min"]);
    }

    #[test]
    fn control_sequences_become_visible_text() {
        assert_eq!(printable("a\x1b[2J\u{9b}b\né"), "a\\u{1b}[2J\\u{9b}b\\né");
    }
}
