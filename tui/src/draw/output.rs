//! The program's own output, as a page or as a few lines.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::scene::Scene;
use super::style::{BOLD, FAINT, PLAIN};
use super::{areas, lines, paint};

impl Scene<'_> {
    /// The output's last lines, unwrapped. A single row has no room for a heading.
    pub(super) fn draw_output_tail(&self, buffer: &mut Buffer, area: Rect) {
        let tail = self.app.output.tail(usize::from(area.height).saturating_sub(1).max(1));
        let mut lines: Vec<_> = tail.iter().map(|line| lines::line(line, PLAIN)).collect();
        match lines.first_mut() {
            Some(only) if area.height == 1 => only.spans.insert(0, lines::span("output ", BOLD)),
            _ => lines.insert(0, lines::heading("output", area.width)),
        }
        paint::put(buffer, area, &lines);
    }

    pub(super) fn draw_output(&self, buffer: &mut Buffer, mut area: Rect, scrolls: bool) {
        let top = areas::take_top(&mut area, 1);
        let wanted = usize::from(area.height) + if scrolls { self.app.scroll.get() } else { 0 };
        let wrapped =
            |line: &String| if line.is_empty() { vec![Line::default()] } else { lines::prose(line, PLAIN, area.width) };
        let lines: Vec<_> = self.app.output.tail(wanted).iter().flat_map(wrapped).collect();
        let back = if scrolls { self.scrolled(lines.len(), area) } else { 0 };
        let title = if back > 0 { format!("output, {back} lines back") } else { "output".to_owned() };
        paint::put(buffer, top, [&lines::heading(&title, area.width)]);
        let end = lines.len() - back;
        paint::put(buffer, area, &lines[end.saturating_sub(area.height.into())..end]);
        if lines.is_empty() {
            paint::put(buffer, area, [&lines::line("The program has printed nothing.", FAINT)]);
        }
    }
}
