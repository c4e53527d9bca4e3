//! What was alive at a run's peak, as a bar of roles over tables of lines, modules and tensors.

use leaktop_protocol::peak::{Peak, Role};
use leaktop_protocol::text::{printable, short_bytes};
use maud::{Markup, html};

use super::stack;
use crate::peak_rows::{self, percent, place_label, share};
use crate::run::Run;

const MOST_LINES: usize = 15;
const MOST_MODULES: usize = 40;
const MOST_TENSORS: usize = 10;

/// Parts of the peak, end to end. Those with no role are of several.
fn bar(peak: &Peak, parts: impl IntoIterator<Item = (Option<Role>, u64)>) -> Markup {
    html! {
        div.bar {
            @for (role, bytes) in parts.into_iter().filter(|&(_, bytes)| bytes > 0) {
                @let name = role.map_or("the rest".to_owned(), |role| role.to_string());
                span class=[role] title={ (name) " " (short_bytes(bytes)) }
                    style=(format!("width:{:.2}%", 100.0 * share(peak, bytes))) {}
            }
        }
    }
}

fn size(peak: &Peak, bytes: u64) -> Markup {
    html! { td.size { (short_bytes(bytes)) } td.size.faint { (percent(peak, bytes)) } }
}

pub(super) fn section(run: &Run) -> Markup {
    let Some(peak) = &run.peak else { return html! {} };
    let modules = peak_rows::module_tree(peak, MOST_MODULES);
    html! {
        h2.sentence { (run.peak_name()) }
        p { (printable(&peak_rows::title(run, peak))) }
        @if let Some(view) = run.step_view() { (stack::timeline(view)) }
        h4.sentence { "by role" }
        div.roles role="img" aria-label="The peak by role" {
            (bar(peak, peak_rows::roles(peak).map(|(role, bytes)| (Some(role), bytes))))
        }
        p.legend {
            @for part in peak_rows::roles(peak) { span { i class=(part.0) {} (peak_rows::role_label(peak, part)) } " " }
        }
        @if !peak.sites.is_empty() {
            h4.sentence { "by line" }
            div.table { table.peak { @for site in peak.sites.iter().take(MOST_LINES) { tr {
                (size(peak, site.bytes))
                td { (bar(peak, [(Some(site.role), site.bytes)])) }
                td {
                    (printable(&place_label(&site.place))) span.faint { " " (site.role) }
                    @if let Some(text) = &site.text { br; code { (printable(text)) } }
                }
            } } } }
        }
        @if !modules.is_empty() {
            h4.sentence { (run.modules_heading()) }
            div.table { table.peak { @for branch in &modules { tr {
                @let (bytes, activations) = (branch.module.bytes, branch.module.activations);
                (size(peak, bytes))
                td { (bar(peak, [(Some(Role::Activations), activations), (None, bytes.saturating_sub(activations))])) }
                td title=(printable(&branch.module.name)) {
                    code.tree { (printable(&branch.label)) }
                    @if activations > 0 { span.faint { " " (short_bytes(activations)) " of activations" } }
                }
            } } } }
        }
        @if !peak.tensors.is_empty() {
            h4.sentence { "largest tensors" }
            div.table { table.peak { @for tensors in peak.tensors.iter().take(MOST_TENSORS) { tr {
                @let (bytes, label) = peak_rows::tensor_label(tensors);
                (size(peak, bytes))
                td { (bar(peak, [(Some(tensors.role), bytes)])) }
                td {
                    code { (printable(&label)) }
                    span.faint { " " (tensors.role) ", from " (printable(&place_label(&tensors.site))) }
                }
            } } } }
        }
    }
}
