//! One finding as lines of text.

use leaktop_protocol::finding::{Edit, Excerpt, Finding, Status};
use leaktop_protocol::site::Line as SourceLine;
use leaktop_view::run::Run;
use ratatui::text::Line;

use super::lines::{self, Lines, labelled};
use super::style::{self, ACCENT, BAD, BOLD, FAINT, GOOD, PLAIN};

/// A finding in parts, so that a small panel can shorten the least needed.
pub(super) struct FindingText {
    /// The line to change, before and after.
    edit: Lines,
    source: Lines,
    explanation: Lines,
    change: Lines,
    evidence: Lines,
}

impl FindingText {
    /// Source lines break at `source_width`, so a greater one keeps each on a line of its own.
    pub(super) fn of(finding: &Finding, width: u16, source_width: u16) -> Self {
        let excerpt = |excerpt: &Excerpt| {
            let place = SourceLine { file: excerpt.file.clone(), line: excerpt.line };
            lines::paragraph(lines::span(format!("{place} │ "), FAINT), &excerpt.text, ACCENT, source_width)
        };
        let is_edited = |excerpt: &Excerpt| {
            finding.edit.as_ref().is_some_and(|edit| (&edit.file, edit.line) == (&excerpt.file, excerpt.line))
        };
        let mut source: Vec<_> = finding.source.iter().filter(|line| !is_edited(line)).map(excerpt).collect();
        if let Some(holder) = &finding.holder {
            source.insert(source.len().min(finding.edit.is_none().into()), labelled("holder: ", holder, width));
        }
        let evidence =
            finding.evidence.iter().flat_map(|line| lines::paragraph(lines::span("· ", FAINT), line, FAINT, width));
        Self {
            edit: finding.edit.as_ref().map(|edit| before_and_after(edit, source_width)).unwrap_or_default(),
            source: source.concat(),
            explanation: lines::prose(&finding.explanation, PLAIN, width),
            change: lines::paragraph(lines::span("→ ", GOOD), &finding.change, GOOD, width),
            evidence: evidence.collect(),
        }
    }

    /// The text in `height` lines. The change to make and the first source line give way last.
    pub(super) fn fit(mut self, height: usize) -> Lines {
        let mut room = height.saturating_sub(self.change.len() + self.edit.len());
        let least = usize::from(self.edit.is_empty());
        let source =
            self.source.len().min(room.saturating_sub(self.explanation.len()).max(least + 1)).min(room.max(least));
        self.source.truncate(source);
        room = room.saturating_sub(source);
        if self.explanation.len() > room {
            self.explanation.truncate(room);
            if let Some(last) = self.explanation.last_mut() {
                last.push_span(lines::span("…", FAINT));
            }
        }
        self.evidence.truncate(room - self.explanation.len());
        [self.edit, self.source, self.explanation, self.evidence, self.change].concat()
    }
}

fn before_and_after(edit: &Edit, width: u16) -> Lines {
    let place = lines::span(format!("{} - ", SourceLine { file: edit.file.clone(), line: edit.line }), FAINT);
    let under = lines::span(format!("{:>1$}", "+ ", place.width()), FAINT);
    [lines::paragraph(place, &edit.before, BAD, width), lines::paragraph(under, &edit.after, GOOD, width)].concat()
}

pub(super) fn title(lead: &str, run: &Run, finding: &Finding) -> Line<'static> {
    let mut title = Line::from(vec![
        lines::span(lead, BOLD),
        lines::span(format!("{}, {}", finding.title(), finding.status), style::tone(run.finding_tone(finding))),
    ]);
    if finding.status == Status::Growing {
        title.push_span(lines::span(format!(" {}", finding.since()), PLAIN));
    }
    title
}
