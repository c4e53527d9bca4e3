//! Small pieces of markup that the parts of the page share.

use leaktop_protocol::text::printable;
use maud::{Markup, html};

use crate::headline::Tone;

pub(crate) fn class(tone: impl Into<Tone>) -> &'static str {
    match tone.into() {
        Tone::Plain => "plain",
        Tone::Good => "good",
        Tone::Doubtful => "doubtful",
        Tone::Bad => "bad",
    }
}

/// Foreign text of any number of lines. What stands between two backticks is code.
pub(super) fn prose(text: &str) -> Markup {
    html! {
        @for (index, line) in text.lines().enumerate() {
            @if index > 0 { br; }
            @let is_paired = line.matches('`').count() % 2 == 0;
            @for (index, piece) in line.split(|c| c == '`' && is_paired).enumerate() {
                @if index % 2 == 1 { code { (printable(piece)) } } @else { (printable(piece)) }
            }
        }
    }
}

pub(crate) fn alert(title: &str, text: &str) -> Markup {
    html! { p.alert { b { (title) ": " } (prose(text)) } }
}

pub(super) fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Markup {
    html! {
        div.table { table {
            thead { tr { @for heading in headings { th { (heading) } } } }
            tbody { @for row in rows { tr { @for cell in &row { td { (prose(cell)) } } } } }
        } }
    }
}
