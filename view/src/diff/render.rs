//! The forms of a diff: text for a terminal, Markdown for a pull request, HTML and JSON.

use leaktop_protocol::text::printable;
use maud::html;
use serde_json::Value;

use super::Diff;
use super::tables::{Column, Table};
use crate::headline::Tone;
use crate::report::html::{alert, class, document};

/// A bot can find its earlier comment by the first of these.
const MARKDOWN_START: &str = "<!-- leaktop diff -->\n";
const MARKDOWN_END: &str = "<!-- end of leaktop diff -->\n";
const HTML_TITLE: &str = "leaktop diff";

/// Whether the text is a diff in one of the forms of `--report`, and nothing else.
pub fn is_rendered(text: &str) -> bool {
    let is_page = text.starts_with("<!DOCTYPE html>")
        && text.ends_with("</html>")
        && text.contains(&format!("<title>{HTML_TITLE}<"));
    let is_markdown = text.starts_with(MARKDOWN_START) && text.ends_with(MARKDOWN_END);
    is_page || is_markdown || serde_json::from_str::<Value>(text).is_ok_and(|json| json["diff_format"].is_u64())
}

fn aligned(Table { columns, rows, rest }: &Table) -> Vec<String> {
    let headings = Vec::from_iter(columns.iter().map(|column| column.0.to_owned()));
    let all = || [&headings].into_iter().chain(rows);
    let widths =
        Vec::from_iter((0..columns.len()).map(|index| all().map(|row| row[index].chars().count()).max().unwrap_or(0)));
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(columns).zip(&widths).map(|((cell, column), &width)| match column.1 {
            Column::Figure => format!("  {cell:>width$}"),
            _ => format!("  {cell:width$}"),
        });
        cells.collect::<String>().trim_end().to_owned()
    };
    [String::new()].into_iter().chain(all().map(line)).chain(rest.iter().map(|rest| format!("  {rest}"))).collect()
}

/// Within a code span, the program's text can make no link, mention or markup.
fn code_span(text: &str) -> String {
    let fence = "`".repeat(1 + text.split(|c| c != '`').map(str::len).max().unwrap_or(0));
    let pad = if text.contains('`') { " " } else { "" };
    if text.is_empty() { String::new() } else { format!("{fence}{pad}{text}{pad}{fence}") }
}

fn markdown_table(Table { columns, rows, rest }: &Table) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let rule = |column: &(_, Column)| if column.1 == Column::Figure { "---:" } else { "---" }.to_owned();
    let cell = |(text, column): (&String, &(_, Column))| match column.1 {
        Column::Code => code_span(text).replace('|', "\\|"),
        _ => text.clone(),
    };
    let mut table =
        line(columns.iter().map(|column| column.0.to_owned()).collect()) + &line(columns.iter().map(rule).collect());
    table.extend(rows.iter().map(|row| line(row.iter().zip(columns).map(cell).collect())));
    table.extend(rest.iter().map(|rest| format!("\n{rest}\n")));
    table
}

impl Diff {
    /// For a terminal.
    pub fn text(&self) -> String {
        let mut lines = vec![self.headline()];
        lines.extend(self.tables().iter().flat_map(aligned));
        let warnings = self.warnings.iter().map(|warning| format!("warning: {}", printable(warning)));
        let closing = Vec::from_iter(warnings.chain(self.judgement().map(|(word, why, _)| format!("{word}: {why}"))));
        lines.extend((!closing.is_empty()).then(String::new).into_iter().chain(closing));
        lines.join("\n") + "\n"
    }

    /// For a comment on a pull request.
    pub fn markdown(&self) -> String {
        let mut blocks = vec![format!("### {}\n", self.headline())];
        blocks.extend(self.judgement().map(|(word, why, _)| format!("**{word}**: {why}.\n")));
        blocks.extend(self.warnings.iter().map(|warning| format!("> Warning: {}\n", code_span(&printable(warning)))));
        blocks.extend(self.tables().iter().map(markdown_table));
        format!("{MARKDOWN_START}{}\n{MARKDOWN_END}", blocks.join("\n"))
    }

    /// One page that loads nothing and runs no script.
    pub fn html(&self) -> String {
        let judgement = self.judgement();
        let body = html! {
            header {
                p.faint { "leaktop diff from " b { (printable(&self.before.file)) } " to " b { (printable(&self.after.file)) } }
                h1 class=(class(judgement.as_ref().map_or(Tone::Plain, |judgement| judgement.2))) { (self.headline()) }
            }
            @if let Some((word, why, _)) = &judgement { p { b { (word) ": " } (why) "." } }
            @for warning in &self.warnings { (alert("Warning", warning)) }
            @for Table { columns, rows, rest } in self.tables() {
                div.table { table.diff {
                    thead { tr { @for (heading, column) in &columns { th.size[*column == Column::Figure] { (heading) } } } }
                    tbody { @for row in &rows { tr { @for (cell, (_, column)) in row.iter().zip(&columns) {
                        td.size[*column == Column::Figure] { @if *column == Column::Code { code { (cell) } } @else { (cell) } }
                    } } } }
                } }
                @if let Some(rest) = rest { p.faint { (rest) } }
            }
        };
        document(HTML_TITLE, body)
    }

    /// For programs.
    pub fn json(&self) -> String {
        serde_json::to_string_pretty(self).expect("every key of a diff is a string") + "\n"
    }
}
