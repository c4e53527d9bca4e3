//! The peak by line, by module and by tensor.

use leaktop_protocol::peak::{Peak, PlaceBytes, TensorBytes};
use leaktop_protocol::text::short_bytes;
use leaktop_view::peak_rows::{self, Branch, MOST_ROWS, place_label};
use leaktop_view::run::Run;
use leaktop_view::stack::Part;
use ratatui::text::{Line, Span};

use crate::draw::lines::{self, Lines};
use crate::draw::scene::Scene;
use crate::draw::style::{ACCENT, BOLD, FAINT, PLAIN};

/// From this width on, a list names the roles that it otherwise shows by their patterns.
const WIDE: u16 = 100;
/// A place is cut to this width, to leave room for its source.
const WIDEST_PLACE: usize = 36;

#[derive(Clone, Copy)]
enum Subject {
    Lines,
    Modules,
    Tensors,
}

pub(super) struct List<'a> {
    scene: &'a Scene<'a>,
    peak: &'a Peak,
    subject: Subject,
    heading: &'static str,
    length: usize,
}

impl<'a> List<'a> {
    pub(super) fn by_line(scene: &'a Scene, peak: &'a Peak) -> Self {
        Self { scene, peak, subject: Subject::Lines, heading: "peak by line", length: peak.sites.len() }
    }

    pub(super) fn by_module(scene: &'a Scene, run: &Run, peak: &'a Peak) -> Self {
        let length = peak_rows::module_tree(peak, MOST_ROWS).len();
        Self { scene, peak, subject: Subject::Modules, heading: run.modules_heading(), length }
    }

    pub(super) fn tensors(scene: &'a Scene, peak: &'a Peak) -> Self {
        Self { scene, peak, subject: Subject::Tensors, heading: "largest tensors", length: peak.tensors.len() }
    }

    pub(super) fn len(&self) -> usize {
        self.length.min(MOST_ROWS)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// The width at which no name or shape is cut, though what follows it may be.
    pub(super) fn least_width(&self) -> u16 {
        let labels: Vec<_> = match self.subject {
            Subject::Lines => self.peak.sites.iter().map(|site| place_label(&site.place)).collect(),
            Subject::Modules => peak_rows::module_tree(self.peak, MOST_ROWS).into_iter().map(|it| it.label).collect(),
            Subject::Tensors => {
                self.peak.tensors.iter().map(|it| format!("▒ {}…", peak_rows::tensor_label(it).1)).collect()
            }
        };
        let widest = labels.into_iter().map(|label| self.row(0, [lines::span(label, PLAIN)]).width()).max();
        widest.unwrap_or(0).min(1_000) as u16
    }

    /// The heading, and the `most` largest rows.
    pub(super) fn lines(&self, most: usize, width: u16) -> Lines {
        let mut heading = lines::line(self.heading, BOLD);
        heading.extend((most < self.length).then(|| lines::span(format!(" {most}/{}", self.length), FAINT)));
        let rows = match self.subject {
            Subject::Lines => self.line_rows(&self.peak.sites[..most.min(self.length)], width),
            Subject::Modules => self.module_rows(&peak_rows::module_tree(self.peak, most), width),
            Subject::Tensors => self.peak.tensors.iter().take(most).map(|tensors| self.tensor_row(tensors)).collect(),
        };
        [vec![lines::ruled(heading, width)], rows].concat()
    }

    fn row(&self, bytes: u64, rest: impl IntoIterator<Item = Span<'static>>) -> Line<'static> {
        let size = lines::span(format!("{:>8}", short_bytes(bytes)), PLAIN);
        let percent = lines::span(format!(" {:>4} ", peak_rows::percent(self.peak, bytes)), FAINT);
        [size, percent].into_iter().chain(rest).collect()
    }

    fn line_rows(&self, sites: &[PlaceBytes], width: u16) -> Lines {
        let label = |site: &PlaceBytes| lines::keep_end(&place_label(&site.place), WIDEST_PLACE);
        let widest = sites.iter().filter(|site| site.text.is_some()).map(|site| label(site).chars().count()).max();
        let row = |site: &PlaceBytes| {
            let role = if width >= WIDE { format!(" {:12} ", site.role) } else { " ".to_owned() };
            let place = lines::span(format!("{:1$}", label(site), widest.unwrap_or(0)), PLAIN);
            let source = site.text.iter().flat_map(|text| [lines::span(" │ ", FAINT), lines::span(text, ACCENT)]);
            self.row(
                site.bytes,
                [self.scene.swatch(Part::Role(site.role), 1), lines::span(role, FAINT), place]
                    .into_iter()
                    .chain(source),
            )
        };
        sites.iter().map(row).collect()
    }

    /// Each module has its activations beside it, if all have room for that.
    fn module_rows(&self, tree: &[Branch], width: u16) -> Lines {
        let widest = tree.iter().map(|branch| branch.label.chars().count()).max().unwrap_or(0).min(width.into());
        let rows = |with_activations: bool| -> Lines {
            let row = |Branch { label, module }: &Branch| {
                let saved = format!("  {:>8} activations", short_bytes(module.activations));
                let saved = (with_activations && module.activations > 0).then(|| lines::span(saved, FAINT));
                let padded = if saved.is_some() { format!("{label:widest$}") } else { label.clone() };
                self.row(module.bytes, [lines::span(padded, PLAIN)].into_iter().chain(saved))
            };
            tree.iter().map(row).collect()
        };
        Some(rows(true))
            .filter(|rows| rows.iter().all(|row| row.width() <= width.into()))
            .unwrap_or_else(|| rows(false))
    }

    fn tensor_row(&self, tensors: &TensorBytes) -> Line<'static> {
        let (bytes, label) = peak_rows::tensor_label(tensors);
        let place = lines::span(format!("  {}", place_label(&tensors.site)), FAINT);
        self.row(
            bytes,
            [self.scene.swatch(Part::Role(tensors.role), 1), lines::span(format!(" {label}"), PLAIN), place],
        )
    }
}
