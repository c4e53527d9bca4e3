//! The diagnosis in words: why a row grows, the notes, and the fixes tried.

use leaktop_protocol::finding::{Finding, Note, NoteKind, Outcome, Status, Trial, Verdict};
use leaktop_protocol::site::list_places;
use leaktop_protocol::text;
use leaktop_view::report::words::{intended_line, withdrawal_line};
use leaktop_view::run::Run;
use leaktop_view::site_rows::ADOPTION;
use leaktop_view::site_rows::{Row, RowKey};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::finding::{FindingText, title};
use super::lines::{self, Lines, labelled};
use super::scene::Scene;
use super::style::{BAD, BOLD, DOUBTFUL, FAINT, GOOD, PLAIN};
use super::{areas, controls, header, paint};
use crate::app::alerts::Cause;
use crate::app::keys::{INTENDED_LABEL, fix_label};

fn outcome(trial: &Trial) -> Span<'static> {
    match trial.outcome {
        Outcome::TooEarly if trial.is_on() => lines::span("measuring", DOUBTFUL),
        Outcome::Stopped => lines::span("stopped", GOOD),
        Outcome::Refused | Outcome::NoEffect | Outcome::ChangedTraining => lines::span(trial.outcome.to_string(), BAD),
        Outcome::TooEarly | Outcome::Reduced => lines::span(trial.outcome.to_string(), DOUBTFUL),
    }
}

/// `detach stopped  +2.1 MiB/step → +10 KiB/step  reclaimed 378 MiB`.
fn result(run: &Run, trial: &Trial, width: u16) -> Lines {
    let name = Line::from(vec![lines::span(format!("{} ", trial.fix), BOLD), outcome(trial)]);
    let figures = [run.diagnosis.growth_change(trial), trial.reclaimed()].into_iter().flatten();
    lines::flow([name].into_iter().chain(figures.map(|figure| lines::line(figure, PLAIN))), width)
}

/// The fixes tried, the latest first.
fn trials(run: &Run, width: u16) -> Lines {
    let mut lines = Vec::new();
    for trial in run.diagnosis.fixes.iter().rev() {
        lines.extend(result(run, trial, width));
        let details = [Some(format!("{}, {}", list_places(&trial.sites), trial.steps())), trial.reason.clone()];
        lines.extend(details.iter().flatten().flat_map(|text| lines::paragraph("  ".into(), text, FAINT, width)));
    }
    lines
}

/// The notes that are worth room on the overview. What is not seen qualifies the verdict, so it comes first.
fn major_notes(run: &Run) -> Vec<&Note> {
    let mut notes: Vec<_> = run.diagnosis.notes.iter().filter(|note| !note.is_minor).collect();
    notes.sort_by_key(|note| note.kind != NoteKind::NotSeen);
    notes
}

fn notes<'a>(notes: impl IntoIterator<Item = &'a Note>, width: u16) -> Lines {
    paragraphs(notes.into_iter().map(|note| format!("{}: {}", note.kind, note.text)), width)
}

fn paragraphs(texts: impl Iterator<Item = String>, width: u16) -> Lines {
    texts.flat_map(|text| lines::prose(&text, PLAIN, width)).collect()
}

/// What there is to say of a row that is no finding.
fn plain_row(run: &Run, row: Option<&Row>) -> String {
    if let Some(intended) = row.and_then(|row| row.intended(run)) {
        let mark = format!("It is marked as intended, by --ignore, a comment or the key {INTENDED_LABEL}");
        return format!("{}. {mark}, so it is no finding.", intended_line(intended));
    }
    let verdict = match run.diagnosis.verdict {
        _ if run.leaks().next().is_some() || run.has_died_of_memory() => "",
        Verdict::Healthy if !run.diagnosis.ignored.is_empty() => "Nothing grows but what is marked as intended. ",
        Verdict::TooEarly => "Too few steps have run to tell a leak from warm-up. ",
        Verdict::Growing => "Something grows that has yet to be explained. ",
        _ => "Nothing has grown for long enough to be a leak. ",
    };
    match row {
        None => verdict.to_owned(),
        Some(row) if row.key == RowKey::Adopted => format!("{verdict}{ADOPTION}"),
        Some(row) => {
            let (tensors, nodes) =
                (text::counted(row.counts.tensors, "tensor"), text::counted(row.counts.nodes, "node"));
            let alive = format!("{tensors}, {} and {nodes}", text::bytes(row.counts.bytes));
            let risk =
                if row.feeds_loss(run) { " It feeds the loss, so no_grad here would break training." } else { "" };
            format!("{verdict}{} has {alive} alive.{risk}", row.label(run))
        }
    }
}

impl Scene<'_> {
    /// Why the selected row grows. With `alone`, no panel beside it shows the notes and the fixes tried.
    pub(super) fn draw_why(&self, buffer: &mut Buffer, area: Rect, run: &Run, alone: bool) {
        let (width, height) = (area.width, usize::from(area.height).saturating_sub(1));
        let row = self.app.rows.get(self.app.selected);
        let finding = row.and_then(|row| row.finding(run));
        let mut lines = Vec::new();
        let concerns = |trial: &&Trial| {
            trial.outcome != Outcome::Refused && row.is_some_and(|row| row.is_under(run, &trial.sites))
        };
        if let Some(trial) = run.diagnosis.fixes.iter().rfind(concerns).filter(|_| alone) {
            lines = result(run, trial, width);
            lines.extend(trial.reason.iter().flat_map(|reason| lines::paragraph("  ".into(), reason, DOUBTFUL, width)));
        }
        let mut heading = finding.map_or(lines::line("why", BOLD), |finding| title("why  ", run, finding));
        match finding {
            Some(finding) => {
                lines.extend(FindingText::of(finding, width, u16::MAX).fit(height.saturating_sub(lines.len())))
            }
            None => lines.extend(lines::prose(&plain_row(run, row), PLAIN, width)),
        }
        if let Some(offer) = finding.and_then(|finding| self.offer(run, finding))
            && heading.width() + offer.width() <= width.into()
        {
            heading.extend(offer.spans);
        }
        if alone {
            let notes = notes(major_notes(run), width);
            if lines.len() + notes.len() > height && !notes.is_empty() {
                let count = text::counted(major_notes(run).len() as u64, "note");
                heading.push_span(lines::span(format!("  (enter: {count})"), FAINT));
            }
            if finding.is_none() || lines.len() + notes.len() <= height {
                lines.extend(notes);
            }
        }
        paint::panel(buffer, area, heading, &lines);
    }

    /// The notes that are worth room on the overview.
    pub(super) fn note_lines(&self, run: &Run, width: u16) -> Lines {
        notes(major_notes(run), width)
    }

    /// The key to press for the best safe fix that is not on yet.
    fn offer(&self, run: &Run, finding: &Finding) -> Option<Line<'static>> {
        let fix_states = self.app.requests.fix_states(self.app.focus, run);
        let is_off = |fix| !fix_states.iter().any(|state| state.fix == fix && state.sites == finding.sites);
        let measuring = |trial: &Trial| trial.is_on() && trial.outcome == Outcome::TooEarly;
        let busy = fix_states.iter().any(|state| state.requested) || run.diagnosis.fixes.iter().any(measuring);
        let open = !busy && finding.status != Status::Stopped && run.end.is_none() && self.app.is_training(self.board);
        let fix = run.open_fixes(finding).into_iter().find(|&fix| open && is_off(fix))?;
        let mut offer = controls::key(fix_label(fix), &format!("to try {fix}"), PLAIN);
        offer.spans.insert(0, lines::span("  press ", PLAIN));
        Some(offer)
    }

    /// The fixes tried and the notes, beside the why panel of a wide window.
    pub(super) fn draw_trials(&self, buffer: &mut Buffer, mut area: Rect, run: &Run) {
        let (mut trials, notes) = (trials(run, area.width), notes(major_notes(run), area.width));
        if trials.is_empty() {
            trials.push(lines::line("none yet", FAINT));
        }
        if !notes.is_empty() {
            let height = usize::from(area.height);
            let share = height.saturating_sub(trials.len() + 1).max((notes.len() + 1).min(height / 2));
            paint::panel(buffer, areas::take_bottom(&mut area, share), lines::line("notes", BOLD), &notes);
        }
        paint::panel(buffer, area, lines::line("fixes tried", BOLD), &trials);
    }

    /// The page that leaves nothing out.
    pub(super) fn draw_diagnosis(&self, buffer: &mut Buffer, area: Rect, run: &Run) {
        let width = area.width.min(120);
        let mut sections = Vec::new();
        let alerts = self.app.all_alerts(self.board);
        let (warnings, news): (Vec<_>, Vec<_>) = alerts.iter().partition(|alert| alert.cause == Cause::Warning);
        sections.push((None, news.into_iter().flat_map(|alert| header::alert(alert, width)).collect()));
        for finding in run.leaks() {
            let mut lines = labelled("at: ", &list_places(&finding.sites), width);
            lines.extend(labelled("growth: ", &finding.growth(), width));
            lines.extend(FindingText::of(finding, width, width).fit(usize::MAX));
            lines.extend(labelled("live fix: ", &run.open_fixes_in_words(finding), width));
            sections.push((Some(lines::ruled(title("", run, finding), width)), lines));
        }
        if run.leaks().next().is_none() {
            sections
                .push((Some(lines::heading("no findings", width)), lines::prose(&plain_row(run, None), PLAIN, width)));
        }
        let warnings = warnings.into_iter().flat_map(|alert| lines::prose(&alert.text, BAD, width)).collect();
        sections.push((Some(lines::heading("fixes tried", width)), trials(run, width)));
        let (intended, withdrawn) = (run.diagnosis.ignored.iter(), run.diagnosis.withdrawn.iter());
        sections.push((Some(lines::heading("intended growth", width)), paragraphs(intended.map(intended_line), width)));
        sections.push((Some(lines::heading("withdrawn", width)), paragraphs(withdrawn.map(withdrawal_line), width)));
        sections.push((Some(lines::heading("notes", width)), notes(&run.diagnosis.notes, width)));
        sections.push((Some(lines::heading("warnings", width)), warnings));
        sections.push((Some(lines::heading("before the monitor", width)), lines::prose(ADOPTION, FAINT, width)));

        let mut lines = Vec::new();
        for (heading, body) in sections.into_iter().filter(|(_, body): &(_, Lines)| !body.is_empty()) {
            lines.extend([Line::default()].into_iter().chain(heading).chain(body));
        }
        paint::put(buffer, area, &lines[self.scrolled(lines.len(), area)..]);
    }
}
