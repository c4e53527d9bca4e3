//! The three forms of a report: how each is written, and how it is told from a file of the user's.

use std::path::Path;

use leaktop_view::board::Board;
use leaktop_view::report::{self, html};
use serde_json::Value;

const UNFINISHED: &str = "the run had not ended when this report was written. If it is over now, it was killed";

#[derive(Clone, Copy)]
pub enum Form {
    Json,
    Html,
    Text,
}

impl Form {
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "json" => Some(Self::Json),
            "html" | "htm" => Some(Self::Html),
            "txt" => Some(Self::Text),
            _ => None,
        }
    }

    pub fn render(self, board: &Board) -> String {
        match self {
            Self::Json => report::json(board),
            Self::Html => html::page(board),
            Self::Text => report::words::report(board),
        }
    }

    /// The report on a run that goes on. It says so; in JSON, `ended` is null.
    pub fn render_unfinished(self, board: &mut Board) -> String {
        board.warnings.insert(0, UNFINISHED.to_owned());
        let text = self.render(board);
        board.warnings.remove(0);
        match self {
            // The text report leaves out the board's own warnings.
            Self::Text => text.replacen('\n', &format!("\n  {UNFINISHED}\n"), 1),
            // All runs so far may have ended, while the program goes on to start another.
            Self::Json => {
                let open = |line| if str::starts_with(line, "  \"ended\": ") { "  \"ended\": null,\n" } else { line };
                text.split_inclusive('\n').map(open).collect()
            }
            Self::Html => text,
        }
    }
}

/// Whether the text is one report, of any form and release, and nothing else.
pub fn is_report(text: &str) -> bool {
    is_json(text) || is_page(text) || is_text(text)
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<Value>(text).is_ok_and(|report| {
        let has_results = report["findings"].is_array() || report["lanes"].is_array();
        report["format"].is_u64() && report["program"].is_string() && report["verdict"].is_string() && has_results
    })
}

fn is_page(text: &str) -> bool {
    let is_signed = text.contains("<title>leaktop: ") && text.contains(">Written by leaktop ");
    is_signed && text.starts_with("<!DOCTYPE html>") && text.trim_end().ends_with("</html>")
}

/// It starts with the program and its verdict in capitals, and ends with a blank line and leaktop's version.
fn is_text(text: &str) -> bool {
    let lines: Vec<_> = text.lines().collect();
    let [first, second, ..] = lines[..] else { return false };
    let [.., "", last] = lines[..] else { return false };
    let is_verdict = |part: &str| part.bytes().take_while(u8::is_ascii_uppercase).count() >= 3;
    let is_version = |rest: &str| rest.starts_with(|start: char| start.is_ascii_digit());
    first.split(": ").skip(1).any(is_verdict)
        && (second.is_empty() || second.starts_with("  "))
        && last.strip_prefix("leaktop ").is_some_and(is_version)
}

#[cfg(test)]
mod tests {
    use leaktop_protocol::event::{End, Event};

    use super::*;

    #[test]
    fn every_form_is_known_again_but_not_with_the_users_text_around_it() {
        let mut board = Board::live("train.py".to_owned());
        for _ in 0..3 {
            for form in [Form::Json, Form::Html, Form::Text] {
                for text in [form.render(&board), form.render_unfinished(&mut board)] {
                    assert!(is_report(&text), "{text}");
                    assert!(
                        !is_report(&format!("my notes\n{text}")) && !is_report(&format!("{text}my notes\n")),
                        "{text}"
                    );
                }
            }
            board.add_run("rank".to_owned());
        }
    }

    #[test]
    fn a_job_has_not_ended_just_because_its_runs_so_far_have() {
        let mut board = Board::live("train.py".to_owned());
        board.add_run(String::new());
        board.runs[0].apply(Event::End(End::default()));
        let ended = |text: String| serde_json::from_str::<Value>(&text).expect("JSON")["ended"].clone();
        assert_eq!(ended(Form::Json.render_unfinished(&mut board)), Value::Null);
        assert_eq!(ended(Form::Json.render(&board)), "finished");
    }

    #[test]
    fn the_released_reports_are_known_and_similar_files_are_not() {
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1");
        let known = ["run.json", "comparison.json", "run.jsonl"]
            .map(|name| is_report(&std::fs::read_to_string(fixtures.join(name)).expect("a fixture")));
        assert_eq!(known, [true, true, false]);
        for text in [r#"{"format": 1, "program": "a", "verdict": "good"}"#, "[]", "tools:\n\nleaktop 0.1.0\n"] {
            assert!(!is_report(text), "{text}");
        }
    }
}
