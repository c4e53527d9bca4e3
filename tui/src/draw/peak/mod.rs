//! The page of the peak: why memory ran out, if it did, and what was alive.

mod lists;
mod roles;

use leaktop_protocol::peak::{Oom, Peak};
use leaktop_protocol::text::{count, short_bytes};
use leaktop_view::peak_rows::{self, MOST_ROWS};
use leaktop_view::run::Run;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use self::lists::List;
use super::lines::{self, Lines, labelled};
use super::scene::Scene;
use super::style::{BAD, BOLD, FAINT, GOOD, PLAIN};
use super::{controls, paint};
use crate::app::keys::PEAK_LABEL;

/// From this height on, blank lines part the lists, and a death is told in full.
const ROOMY: u16 = 30;

/// The overview's line: `peak 4.1 GiB in step 20: activations 62%, parameters 20%  P details`.
pub(super) fn brief(run: &Run, width: u16) -> Option<Line<'static>> {
    let peak = run.peak.as_ref()?;
    let mut line = lines::line(format!("{} ", run.peak_name()), BOLD);
    line.push_span(lines::span(format!("{} in step {}", short_bytes(peak.bytes), count(peak.step)), PLAIN));
    let hint = controls::key(&format!("  {PEAK_LABEL}"), "details", FAINT);
    let mut roles: Vec<_> = peak_rows::roles(peak).collect();
    roles.sort_by_key(|&(_, bytes)| std::cmp::Reverse(bytes));
    for (index, (role, bytes)) in roles.into_iter().enumerate() {
        let part = format!("{} {role} {}", if index == 0 { ':' } else { ',' }, peak_rows::percent(peak, bytes));
        if line.width() + part.len() + hint.width() > width.into() {
            break;
        }
        line.push_span(lines::span(part, PLAIN));
    }
    line.extend(hint.spans);
    Some(line)
}

/// The cause and the advice. With `in_full`, the figures that they follow from stand between them.
fn death(run: &Run, oom: &Oom, width: u16, in_full: bool) -> Lines {
    let reason = run.end.as_ref().and_then(|end| end.reason.as_deref()).unwrap_or_default();
    let mut cause = format!("Out of memory on {}: {}.", oom.device, oom.cause.in_words());
    cause.extend(oom.requested.map(|bytes| format!(" {} more was refused.", short_bytes(bytes))));
    let account = reason.strip_suffix(&oom.advice).unwrap_or(reason);
    let account = if in_full || oom.advice.is_empty() { lines::prose(account, PLAIN, width) } else { Vec::new() };
    let advice = lines::paragraph(lines::span("→ ", GOOD), &oom.advice, GOOD, width);
    [lines::prose(&cause, BAD.bold(), width), account, advice].concat()
}

/// The lists, shortened to `height` lines in all. The two narrow ones stand side by side where they fit.
fn fitted(run: &Run, peak: &Peak, width: u16, height: usize, gap: usize) -> Lines {
    let (by_line, by_module, tensors) = (List::by_line(peak), List::by_module(run, peak), List::tensors(peak));
    let (least, most) = (by_module.least_width(), width.saturating_sub(tensors.least_width() + 2));
    let is_paired = least <= most && !by_module.is_empty() && !tensors.is_empty();
    let bands = match is_paired {
        true => vec![vec![by_line], vec![by_module, tensors]],
        false => vec![vec![by_line], vec![by_module], vec![tensors]],
    };
    let length = |band: &Vec<List>| band.iter().map(List::len).max().unwrap_or(0);
    let bands: Vec<_> = bands.into_iter().filter(|band| length(band) > 0).collect();
    // The bands take a row in turn, so what a short one leaves goes to the others.
    let mut rows = vec![0; bands.len()];
    let turns = (0..MOST_ROWS).flat_map(|row| (0..bands.len()).map(move |band| (row, band)));
    let room = height.saturating_sub(bands.len() * (1 + gap));
    turns.filter(|&(row, band)| row < length(&bands[band])).take(room).for_each(|(_, band)| rows[band] += 1);
    let mut lines = Vec::new();
    for (band, rows) in bands.iter().zip(rows) {
        lines.extend(vec![Line::default(); gap]);
        lines.extend(match band.as_slice() {
            [left, right] => {
                let split = (width / 2 - 1).clamp(least, most);
                lines::side_by_side(left.lines(rows, split), right.lines(rows, width - split - 2), split)
            }
            _ => band[0].lines(rows, width),
        });
    }
    lines
}

impl Scene<'_> {
    /// At rest the page fits the window. Scrolling down opens every list in full.
    pub(super) fn draw_peak(&self, buffer: &mut Buffer, area: Rect, run: &Run) {
        let (width, gap) = (area.width.min(160), usize::from(area.height >= ROOMY));
        let mut lines = vec![Line::default(); gap];
        if let Some(oom) = run.oom() {
            lines.extend(death(run, oom, width, gap > 0 || run.peak.is_none()));
            lines.extend(vec![Line::default(); gap]);
        }
        let Some(peak) = &run.peak else {
            let why = if self.app.is_training(self.board) { "has been measured yet" } else { "was measured" };
            lines.extend(lines::prose(&format!("No peak {why}."), PLAIN, width));
            return paint::put(buffer, area, &lines);
        };
        lines.extend(labelled(&format!("{} ", run.peak_name()), &peak_rows::title(peak), width));
        lines.push(roles::bar(peak, width));
        lines.extend(roles::legend(peak, width));
        let height = usize::from(area.height);
        let whole = [lines.clone(), fitted(run, peak, width, usize::MAX, gap)].concat();
        match self.scrolled(whole.len(), area) {
            0 => {
                lines.extend(fitted(run, peak, width, height.saturating_sub(lines.len()), gap));
                paint::put(buffer, area, &lines);
            }
            scrolled => paint::put(buffer, area, &whole[scrolled..]),
        }
    }
}
