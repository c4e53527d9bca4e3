//! The few styles of the screen.
//!
//! A theme's own yellow or cyan may be unreadable on its light background. So the colours come from the fixed part of
//! the 256-colour palette, at a brightness that stands out from both black and white.

use leaktop_protocol::peak::Role;
use leaktop_view::headline::Tone;
use leaktop_view::stack::Part;
use ratatui::style::{Color, Style};

const RED: Color = Color::Indexed(167);
const AMBER: Color = Color::Indexed(172);
const GREEN: Color = Color::Indexed(35);
const BLUE: Color = Color::Indexed(32);
const GREY: Color = Color::Indexed(244);

pub(super) const PLAIN: Style = Style::new();
pub(super) const BOLD: Style = Style::new().bold();
pub(super) const FAINT: Style = Style::new().dim();
pub(super) const ACCENT: Style = Style::new().fg(BLUE);
pub(super) const BAD: Style = Style::new().fg(RED);
pub(super) const DOUBTFUL: Style = Style::new().fg(AMBER);
pub(super) const GOOD: Style = Style::new().fg(GREEN);
/// A chart that no leak drives.
pub(super) const CALM: Style = Style::new().fg(GREY).dim();

pub(super) fn tone(tone: impl Into<Tone>) -> Style {
    match tone.into() {
        Tone::Plain => PLAIN,
        Tone::Good => GOOD,
        Tone::Doubtful => DOUBTFUL,
        Tone::Bad => BAD,
    }
}

/// The colour of a part of memory, and the pattern that stands for it where there is no colour.
pub(super) fn look(part: Part) -> (Color, char) {
    match part {
        Part::Role(Role::Parameters) => (BLUE, '▓'),
        Part::Role(Role::Gradients) => (Color::Indexed(134), '▚'),
        Part::Role(Role::Optimizer) => (Color::Indexed(30), '▒'),
        Part::Role(Role::Activations) => (Color::Indexed(178), '▞'),
        Part::Role(Role::Other) => (GREY, '='),
        Part::Role(Role::Unattributed) => (Color::Indexed(60), ':'),
        Part::Tensors => (Color::Indexed(67), '■'),
        Part::Outside => (Color::Indexed(103), '-'),
        Part::Intended => (Color::Indexed(137), '+'),
        Part::Stopped => (GREEN, '#'),
        Part::Suspect => (Color::Indexed(208), '?'),
        Part::Leak => (RED, '█'),
    }
}
