//! A run's peak in plain lines.

use leaktop_protocol::peak::{Peak, PlaceBytes, TensorBytes};
use leaktop_protocol::text::short_bytes;

use crate::peak_rows::{self, Branch, percent, place_label};
use crate::run::Run;

const MOST_LINES: usize = 5;
const MOST_MODULES: usize = 8;
const MOST_TENSORS: usize = 3;

fn list(peak: &Peak, heading: &str, rows: impl Iterator<Item = (u64, String)>) -> Vec<String> {
    let row = |(bytes, label)| format!("    {:>8} {:>4}  {label}", short_bytes(bytes), percent(peak, bytes));
    let rows: Vec<_> = rows.map(row).collect();
    if rows.is_empty() { rows } else { [vec![format!("  {heading}")], rows].concat() }
}

/// What was alive at the peak, after a blank line. `owner` goes before the heading.
pub(super) fn peak_lines(run: &Run, owner: &str) -> Vec<String> {
    let Some(peak) = &run.peak else { return Vec::new() };
    let line = |PlaceBytes { place, bytes, role, text }: &PlaceBytes| {
        let text = text.as_ref().map_or(String::new(), |text| format!(" | {text}"));
        (*bytes, format!("{role:11}  {}{text}", place_label(place)))
    };
    let module = |Branch { label, module }| (module.bytes, label);
    let tensor = |tensors: &TensorBytes| {
        let (bytes, label) = peak_rows::tensor_label(tensors);
        (bytes, format!("{:11}  {label} from {}", tensors.role, place_label(&tensors.site)))
    };
    [
        vec![String::new(), format!("{owner}{} {}", run.peak_name(), peak_rows::title(run, peak))],
        list(peak, "by role", peak_rows::roles(peak).map(|(role, bytes)| (bytes, role.to_string()))),
        list(peak, "by line", peak.sites.iter().take(MOST_LINES).map(line)),
        list(peak, run.modules_heading(), peak_rows::module_tree(peak, MOST_MODULES).into_iter().map(module)),
        list(peak, "largest tensors", peak.tensors.iter().take(MOST_TENSORS).map(tensor)),
    ]
    .concat()
}
