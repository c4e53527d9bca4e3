//! The page of the peak: why memory ran out, if it did, and what was alive.

mod lists;

use leaktop_protocol::peak::{Oom, Peak, Role};
use leaktop_protocol::text::{count, short_bytes};
use leaktop_view::peak_rows::{self, MOST_ROWS};
use leaktop_view::run::Run;
use leaktop_view::stack::Part;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use self::lists::List;
use super::lines::{self, Lines, labelled};
use super::scene::Scene;
use super::style::{BAD, BOLD, FAINT, GOOD, PLAIN};
use super::{controls, paint};
use crate::app::Page;
use crate::app::keys::PEAK_LABEL;
use crate::app::mouse::Target;

/// From this height on, blank lines part the lists, and a death is told in full.
const ROOMY: u16 = 30;

/// The overview's line: `peak 4.1 GiB in step 20: activations 62%, parameters 20%  P details`.
pub(super) fn brief(run: &Run, width: u16) -> Option<Line<'static>> {
    let (peak, (bytes, step)) = (run.peak.as_ref()?, run.latest_peak()?);
    let mut line = lines::line(format!("{} ", run.peak_name()), BOLD);
    line.push_span(lines::span(format!("{} in step {}", short_bytes(bytes), count(step)), PLAIN));
    let hint = controls::key(&format!("  {PEAK_LABEL}"), "details", FAINT);
    // The roles of an earlier peak are given only for one that is about as high.
    let mut roles: Vec<_> = peak_rows::roles(peak).filter(|_| bytes - peak.bytes <= peak.bytes / 8).collect();
    roles.sort_by_key(|&(_, bytes)| std::cmp::Reverse(bytes));
    for (index, (role, bytes)) in roles.into_iter().enumerate() {
        let part = format!("{} {role} {}", if index == 0 { ':' } else { ',' }, peak_rows::percent(peak, bytes));
        if line.width() + part.len() + hint.width() > width.into() || peak_rows::share(peak, bytes) < 0.01 {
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
fn fitted(scene: &Scene, run: &Run, peak: &Peak, width: u16, height: usize, gap: usize) -> Lines {
    let (by_line, by_module, tensors) =
        (List::by_line(scene, peak), List::by_module(scene, run, peak), List::tensors(scene, peak));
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
    /// The peak's lines for the overview, and its modules and tensors too if there is room.
    pub(super) fn draw_peak_lists(&self, buffer: &mut Buffer, area: Rect, run: &Run) {
        let (Some(peak), height) = (&run.peak, usize::from(area.height)) else { return };
        let lines = match height {
            ..12 => List::by_line(self, peak).lines(height.saturating_sub(1), area.width),
            _ => fitted(self, run, peak, area.width, height, 0),
        };
        paint::put(buffer, area, &lines);
        self.target(area, Target::Page(Page::Peak));
    }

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
        lines.extend(labelled(&format!("{} ", run.peak_name()), &peak_rows::title(run, peak), width));
        lines.push(self.bar(peak_rows::roles(peak).map(|(role, bytes)| (Part::Role(role), bytes)), peak.bytes, width));
        let entry = |role: (Role, u64)| {
            Line::from(vec![
                self.swatch(Part::Role(role.0), 1),
                lines::span(format!(" {}", peak_rows::role_label(peak, role)), PLAIN),
            ])
        };
        lines.extend(lines::flow(peak_rows::roles(peak).map(entry), width));
        let height = usize::from(area.height);
        let whole = [lines.clone(), fitted(self, run, peak, width, usize::MAX, gap)].concat();
        match self.scrolled(whole.len(), area) {
            0 => {
                lines.extend(fitted(self, run, peak, width, height.saturating_sub(lines.len()), gap));
                paint::put(buffer, area, &lines);
            }
            scrolled => paint::put(buffer, area, &whole[scrolled..]),
        }
    }
}
