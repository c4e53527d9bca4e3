//! The peak by role, as a bar and its legend. Each role has a pattern as well as a colour.

use leaktop_protocol::peak::{Peak, Role};
use leaktop_view::peak_rows;
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};

use crate::draw::lines::{self, Lines};
use crate::draw::style::PLAIN;

pub(super) fn swatch(role: Role, length: usize) -> Span<'static> {
    let (pattern, colour) = match role {
        Role::Parameters => ("█", Color::Blue),
        Role::Gradients => ("▚", Color::Magenta),
        Role::Optimizer => ("▓", Color::Green),
        Role::Activations => ("▒", Color::Yellow),
        Role::Other => ("░", Color::Cyan),
        Role::Unattributed => ("·", Color::Reset),
    };
    lines::span(pattern.repeat(length), Style::new().fg(colour))
}

pub(super) fn bar(peak: &Peak, width: u16) -> Line<'static> {
    let (mut bytes_so_far, mut drawn) = (0_u64, 0);
    let part = |(role, bytes)| {
        // Rounding the edges, and not the lengths, keeps the whole at the width.
        bytes_so_far = bytes_so_far.saturating_add(bytes);
        let edge = (peak_rows::share(peak, bytes_so_far) * f64::from(width)).round() as usize;
        swatch(role, edge - std::mem::replace(&mut drawn, edge))
    };
    peak_rows::roles(peak).map(part).collect()
}

pub(super) fn legend(peak: &Peak, width: u16) -> Lines {
    let entry = |part: (Role, u64)| {
        Line::from(vec![swatch(part.0, 1), lines::span(format!(" {}", peak_rows::role_label(peak, part)), PLAIN)])
    };
    lines::flow(peak_rows::roles(peak).map(entry), width)
}
