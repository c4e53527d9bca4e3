//! The top of every page: the verdict, the state of training, and alerts.

use std::time::Duration;

use leaktop_protocol::event::Tracing;
use leaktop_protocol::text;
use leaktop_view::headline::Tone;
use leaktop_view::run::Run;
use leaktop_view::unit::Unit;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;

use super::scene::Scene;
use super::style::{self, ACCENT, BAD, BOLD, DOUBTFUL, FAINT, PLAIN};
use super::{areas, lines, paint};
use crate::app::Page;
use crate::app::alerts::{Alert, Cause};
use crate::app::mouse::Target;
use crate::mode::Mode;

/// The pages are named beside the status only if that keeps this many columns.
const NARROWEST_STATUS: u16 = 80;
const NOTABLE_SILENCE: Duration = Duration::from_secs(5);

fn chip(text: &str, style: Style) -> Line<'static> {
    lines::line(format!(" {text} "), style.bold().reversed())
}

fn figure(name: &str, value: String) -> Line<'static> {
    Line::from(vec![lines::span(format!("{name} "), FAINT), lines::span(value, PLAIN)])
}

pub(super) fn alert(alert: &Alert, width: u16) -> Vec<Line<'static>> {
    let style = if alert.grave { BAD } else { DOUBTFUL };
    // The text flows on under the title, since a post-mortem needs the whole width.
    let mut lines = lines::prose(&format!("{}: {}", alert.title, alert.text), style.bold(), width);
    if let Some(first) = lines.first_mut()
        && let Some(rest) = first.to_string().strip_prefix(&alert.title)
    {
        *first = Line::from(vec![lines::span(&alert.title, style.bold().reversed()), lines::span(rest, style.bold())]);
    }
    lines
}

impl Scene<'_> {
    /// Draws the header, and takes its rows off the area.
    pub(super) fn draw_header(&self, buffer: &mut Buffer, area: &mut Rect) {
        let (headline, tone) = match self.run() {
            Some(run) if self.page != Page::Runs && self.board.runs.len() > 1 => {
                (format!("{}: {}", run.name, run.headline()), Tone::from(run))
            }
            Some(_) => self.board.headline(),
            None => ("WAITING".to_owned(), Tone::Plain),
        };
        let verdict = chip(&headline, style::tone(tone));
        let top = areas::take_top(area, 1);
        paint::put(buffer, top, [&verdict]);
        let room = usize::from(top.width).saturating_sub(verdict.width() + 1);
        if let Some(room) = room.checked_sub("leaktop ".len()).filter(|&room| room >= 8) {
            let title = lines::span(lines::keep_end(&self.board.title, room), BOLD);
            paint::put_right(buffer, top, &Line::from(vec![lines::span("leaktop ", FAINT), title]));
        }

        let width = area.width - self.draw_tabs(buffer, *area);
        let status = lines::flow(
            self.states().into_iter().chain(self.run().into_iter().flat_map(|run| self.figures(run))),
            width,
        );
        let crowded = matches!(self.page, Page::Overview | Page::Runs) && area.height < 30;
        let rows = status.len().clamp(1, if crowded { 1 } else { 3 });
        paint::put(buffer, areas::take_top(area, rows), status.iter().take(rows));

        if self.page != Page::Diagnosis {
            let mut alerts = self.app.alerts(self.board);
            // Those pages tell of such a death themselves.
            let is_told =
                matches!(self.page, Page::Peak | Page::Timeline) && self.run().is_some_and(|run| run.oom().is_some());
            alerts.retain(|alert| !is_told || alert.cause != Cause::Ending);
            let room = usize::from(area.height / 3);
            let mut lines: Vec<_> = alerts.iter().take(room + 1).flat_map(|one| alert(one, area.width)).collect();
            if lines.len() > room && room > 1 {
                lines.truncate(room - 1);
                lines.push(lines::line("… the diagnosis page has the rest; esc dismisses this", FAINT));
            }
            paint::put(buffer, areas::take_top(area, lines.len().min(room)), &lines);
        }
    }

    /// Names the pages at the right of the area's first row, if that is wide. Gives the columns that they take.
    fn draw_tabs(&self, buffer: &mut Buffer, mut area: Rect) -> u16 {
        let tab = |page| {
            (
                page,
                lines::line(
                    format!(" {} ", self.app.words_for(page, self.board).0),
                    if page == self.page { ACCENT.bold().reversed() } else { FAINT },
                ),
            )
        };
        let tabs = Vec::from_iter(self.app.pages(self.board).into_iter().map(tab));
        let width = tabs.iter().map(|tab| tab.1.width() as u16).sum();
        let Some(left) = area.width.checked_sub(width).filter(|&left| left >= NARROWEST_STATUS) else { return 0 };
        let mut row = areas::take_top(&mut area, 1);
        areas::take_left(&mut row, left);
        for (page, line) in tabs {
            let cell = areas::take_left(&mut row, line.width() as u16);
            paint::put(buffer, cell, [&line]);
            self.target(cell, Target::Page(page));
        }
        width
    }

    /// What training is doing, when that is not simply running.
    fn states(&self) -> Vec<Line<'static>> {
        let mut states = Vec::new();
        match self.app.mode {
            Mode::Replay { follow: true } if !self.board.done => states.push(chip("FOLLOWING", ACCENT)),
            Mode::Visiting if !self.board.done => states.push(chip("ATTACHED", ACCENT)),
            Mode::Replay { .. } => states.push(chip("REPLAY", ACCENT)),
            _ => {}
        }
        if self.page == Page::Runs {
            states.extend(
                self.run().filter(|run| run.events() > 0).map(|run| lines::line(format!("{}:", run.name), BOLD)),
            );
        }
        let end = self.run().and_then(|run| run.end.as_ref());
        let unusual = self.run().and_then(Run::unusual_step).map(|step| &step.latest);
        match (end, self.app.requests.pause) {
            (Some(end), _) => states.push(chip(&end.ended.title(), PLAIN)),
            (None, Some(true)) => states.push(lines::line("pause requested", DOUBTFUL)),
            (None, Some(false)) => states.push(lines::line("resume requested", DOUBTFUL)),
            (None, None) if self.run().is_some_and(|run| run.paused) => states.push(chip("PAUSED", DOUBTFUL)),
            (None, None) if unusual.is_none() && !self.board.done && self.app.silence >= NOTABLE_SILENCE => {
                let silence = text::duration(self.app.silence.as_secs_f64());
                states.push(lines::line(format!("no step for {silence}"), DOUBTFUL));
            }
            (None, None) => {}
        }
        let tracing = self.run().filter(|_| end.is_none()).and_then(|run| run.last.as_ref()?.tracing);
        states.extend(tracing.filter(|&tracing| tracing == Tracing::Held).map(|_| chip("TRACING until t", ACCENT)));
        states.extend(unusual.filter(|_| end.is_none() && self.app.timeline.cursor.is_none()).map(|progress| {
            let (step, time) = (text::count(progress.step), text::duration(progress.seconds));
            let style = if progress.passes.is_some() { DOUBTFUL } else { PLAIN };
            lines::line(format!("in step {step} for {time}: {}", progress.in_words()), style)
        }));
        let waiting = self.app.waiting.map(|fix| format!("{fix} requested for the first site that grows"));
        states.extend(waiting.map(|waiting| lines::line(waiting, DOUBTFUL)));
        states
    }

    fn figures(&self, run: &Run) -> Vec<Line<'static>> {
        let Some(sample) = run.sample_at(self.app.step(run)) else { return Vec::new() };
        let of = if sample.step < run.steps() { format!(" of {}", text::count(run.steps())) } else { String::new() };
        let mut figures = vec![figure("step", text::count(sample.step) + &of)];
        if sample.dropped > 0 {
            figures.push(lines::line(format!("{} dropped", text::counted(sample.dropped, "sample")), DOUBTFUL));
        }
        figures.push(Line::from(vec![lines::span(Unit::Millis.value(sample.ms), PLAIN), lines::span("/step", FAINT)]));
        let scalar = |(name, value): (&String, &Option<f64>)| {
            figure(name, value.map_or("not finite".to_owned(), |value| Unit::Scalar.value(value)))
        };
        let loss = run.loss_plot().label;
        figures.extend(sample.scalars.get_key_value(&loss).map(scalar));
        figures.push(figure("RSS", sample.rss.map_or("unknown".to_owned(), |rss| Unit::Bytes.value(rss as f64))));
        figures.push(match sample.is_counted() {
            true => figure("backward", text::counted(sample.backward_nodes, "node")),
            false => figure("counts", text::NOT_TAKEN.to_owned()),
        });
        if self.page != Page::Runs {
            figures.extend(sample.scalars.iter().filter(|(name, _)| **name != loss).take(64).map(scalar));
        }
        figures
    }
}
