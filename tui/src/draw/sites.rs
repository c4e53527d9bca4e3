//! The table of sites.

use leaktop_protocol::event::Counts;
use leaktop_protocol::finding::{Growth, Trial};
use leaktop_protocol::job::Role;
use leaktop_protocol::text;
use leaktop_view::history::Extent;
use leaktop_view::run::Run;
use leaktop_view::site_rows::{Measure, Row};
use leaktop_view::unit::Unit;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::scene::Scene;
use super::style::{self, CALM, DOUBTFUL, FAINT, GOOD, PLAIN};
use super::table::{Table, visible};
use super::{areas, chart, controls, lines, paint};
use crate::app::Page;
use crate::app::keys::IDLE_LABEL;
use crate::app::mouse::Target;
use crate::app::requests::FixState;

/// The columns that give way in a narrow window, the least needed first: of what is alive, or of what grows.
const SPARE_FOR_GROWTH: [usize; 6] = [8, 7, 6, 5, 3, 4];
const SPARE_FOR_ALIVE: [usize; 5] = [8, 3, 4, 1, 7];
/// A place is not cut shorter than this to make room for other columns.
const NARROWEST_LABEL: usize = 18;

impl Scene<'_> {
    pub(super) fn draw_sites(&self, buffer: &mut Buffer, mut area: Rect, run: &Run) {
        let (rows, measure) = (&self.app.rows, self.app.measure(run));
        if self.app.listing.folded > 0 && (usize::from(area.height) > rows.len() + 1 || self.page == Page::Sites) {
            let mut below = area;
            area = areas::take_top(&mut below, (rows.len() + 1).min(usize::from(area.height).saturating_sub(1)));
            let mut line = lines::line(
                format!("  and {} with nothing alive  ", text::counted(self.app.listing.folded as u64, "line")),
                FAINT,
            );
            line.extend(controls::key(IDLE_LABEL, "shows them", FAINT));
            let below = areas::take_top(&mut below, 1);
            paint::put(buffer, below, [&line]);
            self.target(below, Target::IdleRows);
        }
        let shown = visible(rows.len(), self.app.selected, usize::from(area.height).saturating_sub(1));
        let title = match measure {
            Measure::Between(from, to) => format!("grew in steps {}-{}", text::count(from), text::count(to)),
            Measure::RateAt(_) if shown.len() < rows.len() => {
                format!("sites {}/{}", text::count(self.app.selected as u64 + 1), text::count(rows.len() as u64))
            }
            Measure::RateAt(_) => "sites".to_owned(),
        };
        let title = title + &self.app.listing.in_words();
        let rates = matches!(measure, Measure::RateAt(_));
        let bytes = if rates { "per step" } else { "bytes" };
        let headings = [title.as_str(), "", bytes, "tensors", "nodes", "alive", "tensors", "nodes", "trend", ""];
        let fix_states = self.fix_states(self.app.focus, run);
        let cells = |row: &Row| {
            let Counts { tensors, bytes, nodes } = row.counts;
            let alive = [Unit::Bytes.value(bytes as f64), text::count(tensors), text::count(nodes)];
            let mut cells = vec![lines::line(row.label(run), PLAIN), self.state(run, row)];
            let (finding, mut growth) = (row.diagnosed(run), growth(row.growth));
            if finding.is_some_and(|finding| finding.per_pass) && measure == Measure::RateAt(run.steps()) {
                growth[0].push_span(lines::span("/pass", PLAIN));
            }
            cells.extend(growth);
            // Samples count what this process has alive at a step's end.
            let is_counted = finding.is_none_or(|finding| !finding.per_pass && finding.process == Role::Main);
            cells.extend(alive.map(|figure| if is_counted { lines::line(figure, PLAIN) } else { Line::default() }));
            cells.extend([self.trend(run, row, area.width.into()), fixes(run, row, &fix_states)]);
            cells
        };
        let mut table = Table {
            headings: headings.map(str::to_owned).into(),
            figures: 2..8,
            rows: rows[shown.clone()].iter().map(cells).collect(),
            selected: self.app.selected.checked_sub(shown.start),
        };
        table.drop_columns(
            if self.page == Page::Sites && rates { &SPARE_FOR_ALIVE } else { &SPARE_FOR_GROWTH },
            area.width,
        );
        let excess = usize::from(table.width().saturating_sub(area.width));
        let widest = table.rows.iter().map(|cells| cells[0].width()).max().unwrap_or(0);
        let room = widest.saturating_sub(excess).max(NARROWEST_LABEL);
        for (cells, row) in table.rows.iter_mut().zip(&rows[shown.clone()]) {
            cells[0] = lines::line(lines::keep_end(&row.label(run), room), PLAIN);
        }
        table.draw(buffer, area).into_iter().zip(shown).for_each(|(row, index)| self.target(row, Target::Row(index)));
    }

    /// The fixes of a run that are on at the step on show, or on their way.
    pub(super) fn fix_states(&self, index: usize, run: &Run) -> Vec<FixState> {
        let Some(step) = self.app.timeline.cursor else { return self.app.requests.fix_states(index, run) };
        let was_on = |trial: &&Trial| trial.step < step && trial.until_step.is_none_or(|until| step <= until);
        run.diagnosis.fixes.iter().filter(was_on).map(FixState::confirmed).collect()
    }

    /// The row's history over the steps in view: of its nodes if it leaks graphs, else of its bytes.
    fn trend(&self, run: &Run, row: &Row, screen_width: usize) -> Line<'static> {
        let graph = row.finding(run).map_or(row.growth.nodes > 0.0, |finding| finding.kind.is_graph());
        let reached = self.window.columns(screen_width / 12).filter(|steps| steps.from <= run.steps());
        let counts = reached.map(|steps| run.history.site_counts(&row.members, steps.to));
        let values: Vec<_> = counts.map(|counts| if graph { counts.nodes } else { counts.bytes } as f64).collect();
        let Some(scale) = values.iter().map(|&value| Extent { min: value, max: value }).reduce(Extent::join) else {
            return Line::default();
        };
        let trend: String =
            values.iter().map(|&value| chart::BARS[chart::level(value, scale, 1) as usize - 1]).collect();
        lines::line(trend, row.finding(run).map_or(CALM, |finding| style::tone(run.finding_tone(finding))))
    }

    fn state(&self, run: &Run, row: &Row) -> Line<'static> {
        let plain = if row.grows() { PLAIN } else { FAINT };
        match row.diagnosed(run).and_then(|finding| self.app.requests.intended(self.app.focus, finding.id)) {
            Some(on) => lines::line(if on { "mark requested" } else { "unmark requested" }, DOUBTFUL),
            None => lines::line(
                row.state(run),
                row.finding(run).map_or(plain, |finding| style::tone(run.finding_tone(finding))),
            ),
        }
    }
}

fn growth(growth: Growth) -> [Line<'static>; 3] {
    // What rounds to nothing is a dot.
    let cell = |write: fn(f64) -> String, value| match write(value) {
        figure if figure == write(0.0) => lines::line("·", FAINT),
        figure => lines::line(figure, PLAIN),
    };
    [
        cell(text::signed_bytes, growth.bytes),
        cell(text::signed_count, growth.tensors),
        cell(text::signed_count, growth.nodes),
    ]
}

fn fixes(run: &Run, row: &Row, fix_states: &[FixState]) -> Line<'static> {
    let here = fix_states.iter().filter(|state| row.is_under(run, &state.sites));
    lines::flow(here.map(|one| fix_line(one, &one.label())), u16::MAX).pop().unwrap_or_default()
}

pub(super) fn fix_line(state: &FixState, text: &str) -> Line<'static> {
    lines::line(text, if state.requested { DOUBTFUL } else { GOOD })
}
