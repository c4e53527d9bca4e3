//! The few styles of the screen.

use leaktop_view::headline::Tone;
use ratatui::style::{Color, Style};

pub(super) const PLAIN: Style = Style::new();
pub(super) const BOLD: Style = Style::new().bold();
pub(super) const FAINT: Style = Style::new().dim();
pub(super) const ACCENT: Style = Style::new().fg(Color::Cyan);
pub(super) const BAD: Style = Style::new().fg(Color::LightRed);
pub(super) const DOUBTFUL: Style = Style::new().fg(Color::Yellow);
pub(super) const GOOD: Style = Style::new().fg(Color::Green);

pub(super) fn tone(tone: impl Into<Tone>) -> Style {
    match tone.into() {
        Tone::Plain => PLAIN,
        Tone::Good => GOOD,
        Tone::Doubtful => DOUBTFUL,
        Tone::Bad => BAD,
    }
}
