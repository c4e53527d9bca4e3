//! Memory in layers: a stacked chart, a bar, and their legend.

use leaktop_protocol::text::short_bytes;
use leaktop_view::stack::{Column, Part, Stack};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::chart::{BARS, PEAK, level};
use super::lines;
use super::scene::Scene;
use super::style::{self, CALM, FAINT, PLAIN};

/// The layer that has each eighth of a column's height, from the bottom up.
fn eighths(stack: &Stack, column: &Column, rows: u16) -> Vec<usize> {
    let mut owners = Vec::new();
    for (layer, &top) in column.tops.iter().enumerate() {
        let height = (stack.scale.share(top) * f64::from(rows) * BARS.len() as f64).round() as usize;
        owners.resize(owners.len().max(height), layer);
    }
    if owners.is_empty() {
        // A blank column would mean unknown, so one that is too low to draw gets a sliver of its largest layer.
        let sizes = column.tops.iter().scan(0.0, |below, &top| Some(top - std::mem::replace(below, top)));
        let shown = sizes.enumerate().filter(|&(layer, size)| size > 0.0 && column.tops[layer] >= stack.scale.min);
        owners.extend(shown.max_by(|one, other| one.1.total_cmp(&other.1)).map(|largest| largest.0).or(Some(0)));
    }
    owners
}

impl Scene<'_> {
    pub(super) fn swatch(&self, part: Part, length: usize) -> Span<'static> {
        let (colour, pattern) = style::look(part);
        lines::span(
            String::from(if self.app.has_colour { '█' } else { pattern }).repeat(length),
            Style::new().fg(colour),
        )
    }

    /// `█ parameters 400 MiB`.
    pub(super) fn legend_entry(&self, (part, bytes): (Part, u64)) -> Line<'static> {
        Line::from(vec![
            self.swatch(part, 1),
            lines::span(format!(" {} ", part.name()), FAINT),
            lines::span(short_bytes(bytes), PLAIN),
        ])
    }

    /// Parts end to end, where `whole` bytes take `width` cells. What they leave is dotted.
    pub(super) fn bar(&self, parts: impl IntoIterator<Item = (Part, u64)>, whole: u64, width: u16) -> Line<'static> {
        let (mut bytes_so_far, mut drawn) = (0.0, 0);
        let part = |(part, bytes): (Part, u64)| {
            // Rounding the edges, and not the lengths, keeps the whole at the width.
            bytes_so_far += bytes as f64;
            let edge = ((bytes_so_far / whole.max(1) as f64).min(1.0) * f64::from(width)).round() as usize;
            self.swatch(part, edge - std::mem::replace(&mut drawn, edge))
        };
        let mut bar: Line = parts.into_iter().map(part).collect();
        bar.push_span(lines::span("·".repeat(usize::from(width) - drawn), FAINT));
        bar
    }

    /// A cell has two colours at most: the layer at its foot, under the one that has most of the rest.
    fn cell(&self, stack: &Stack, owners: &[usize]) -> (char, Style) {
        let commonest =
            |owners: &[usize]| owners.chunk_by(usize::eq).max_by_key(|run| run.len()).map_or(0, |run| run[0]);
        let (look, main) = (|layer: usize| style::look(stack.parts[layer]), commonest(owners));
        if !self.app.has_colour {
            return (if owners.len() >= 4 { look(main).1 } else { '_' }, Style::new().fg(look(main).0));
        }
        match owners.len() == BARS.len() && owners.first() != owners.last() {
            true => {
                let upper = if main == owners[0] {
                    commonest(&owners[owners.partition_point(|&it| it <= main)..])
                } else {
                    main
                };
                let edge = owners.partition_point(|&owner| owner < upper);
                (BARS[edge - 1], Style::new().fg(look(commonest(&owners[..edge])).0).bg(look(upper).0))
            }
            // Above the chart is the terminal's background, so a cell that is not full has one colour.
            false => (BARS[owners.len() - 1], Style::new().fg(look(main).0)),
        }
    }

    pub(super) fn draw_stack(&self, buffer: &mut Buffer, area: Rect, stack: &Stack) {
        for (x, column) in (area.left()..area.right()).zip(&stack.columns) {
            let Some(column) = column.as_ref().filter(|_| !area.is_empty()) else { continue };
            let owners = eighths(stack, column, area.height);
            let cells = owners.chunks(BARS.len()).map(|owners| self.cell(stack, owners));
            // The peak takes the cells that are above the layers and that it fills by half.
            let peak_rows =
                column.peak.map_or(0, |peak| (level(peak, stack.scale, area.height) as usize + 4) / BARS.len());
            let above = std::iter::repeat_n((PEAK, CALM), peak_rows.saturating_sub(cells.len()));
            for (y, (glyph, style)) in (area.top()..area.bottom()).rev().zip(cells.chain(above)) {
                buffer[(x, y)].set_char(glyph).set_style(style);
            }
        }
    }
}
