//! Lanes or ranks side by side, on shared axes, over their table.

use leaktop_protocol::finding::Verdict;
use leaktop_view::chart::Chart;
use leaktop_view::comparison::{Comparison, Lane};
use leaktop_view::history::Extent;
use leaktop_view::run::Run;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;

use super::chart::{self, GUTTER};
use super::scene::Scene;
use super::style::{self, ACCENT, BAD, BOLD, CALM, DOUBTFUL, FAINT, GOOD, PLAIN};
use super::table::{Table, visible};
use super::{areas, lines, paint, sites};
use crate::app::mouse::Target;

/// The least width of one run's charts.
const NARROWEST: u16 = 17;

impl Scene<'_> {
    pub(super) fn draw_runs(&self, buffer: &mut Buffer, mut area: Rect) {
        let height = usize::from(area.height);
        let gap = usize::from(height >= 32);
        let shown = visible(self.board.runs.len(), self.app.focus, (height / 4).max(1));
        let comparison = self.board.comparison.as_ref();
        let advice = comparison.map(|comparison| match comparison.recommendation.as_str() {
            "" => lines::prose("It comes once every lane has run with its fix for long enough.", FAINT, area.width),
            recommendation => lines::prose(recommendation, PLAIN, area.width.min(120)),
        });
        let below = 1 + advice.as_ref().map_or(6 + 3 * gap, |advice| advice.len().max(4)).min(height / 3);
        let bottom = areas::take_bottom(&mut area, below);
        match (advice, self.run()) {
            (Some(advice), _) => paint::panel(buffer, bottom, lines::line("recommendation", BOLD), &advice),
            (None, Some(run)) => self.draw_reasons(buffer, bottom, run),
            (None, None) => {}
        }
        areas::take_bottom(&mut area, gap);
        let mut table = comparison.map_or_else(|| self.ranks_table(), lanes_table);
        table.rows = table.rows.into_iter().take(shown.end).skip(shown.start).collect();
        table.selected = self.app.focus.checked_sub(shown.start);
        table.drop_columns(if comparison.is_some() { &[3, 2] } else { &[1, 2] }, area.width);
        let rows = table.draw(buffer, areas::take_bottom(&mut area, 1 + shown.len()));
        rows.into_iter().zip(shown).for_each(|(row, index)| self.target(row, Target::Run(index)));
        areas::take_bottom(&mut area, gap);
        areas::take_top(&mut area, gap);
        self.draw_side_by_side(buffer, area);
    }

    fn draw_side_by_side(&self, buffer: &mut Buffer, mut area: Rect) {
        let mut gutter = areas::take_left(&mut area, GUTTER);
        let shown = visible(self.board.runs.len(), self.app.focus, usize::from(area.width / NARROWEST).max(1));
        let runs = &self.board.runs[shown.clone()];
        // Equal widths put a step in the same column of every chart.
        let width = ((area.width + 1) / runs.len().max(1) as u16).saturating_sub(1);
        let mut areas = Layout::horizontal(vec![Constraint::Length(width); runs.len()]).spacing(1).split(area).to_vec();
        for ((index, run), area) in shown.zip(runs).zip(&mut areas) {
            paint::put(buffer, areas::take_top(area, 1), [&self.run_title(index, run)]);
            self.draw_axis(buffer, areas::take_bottom(area, 1), run);
        }
        areas::take_top(&mut gutter, 1);
        paint::put_right(buffer, areas::take_bottom(&mut gutter, 1), &lines::line("step ", FAINT));

        let bands = usize::from(gutter.height / 5).clamp(2, 4);
        let plots: Vec<_> = runs.iter().map(Run::shared_plots).collect();
        for figure in 0..bands {
            let band = usize::from(gutter.height).div_ceil(bands - figure);
            let plots: Vec<_> = plots.iter().map(|plots| &plots[figure]).collect();
            let columns: Vec<_> =
                runs.iter().zip(&plots).map(|(run, plot)| run.columns(plot, self.window, width.into())).collect();
            let scales =
                plots.iter().zip(&columns).filter_map(|(plot, columns)| plot.scale(columns, self.starts_the_run()));
            let scale = scales.reduce(Extent::join);
            let Some(first) = plots.first() else { return };
            let charts: Vec<_> = columns.into_iter().map(|columns| Chart::plain(columns, scale, first.unit)).collect();
            let mut labels = areas::take_top(&mut gutter, band);
            paint::put(buffer, areas::take_top(&mut labels, 1), [&lines::line(&first.label, BOLD)]);
            chart::draw_scale(buffer, labels, &charts[0].labels);
            for (index, area) in areas.iter_mut().enumerate() {
                let mut bars = areas::take_top(area, band);
                let finding = runs[index].plot_tone(plots[index], self.app.step(&runs[index])).map(style::tone);
                let title = self.chart_title(Line::default(), &runs[index], plots[index], finding, width);
                paint::put(buffer, areas::take_top(&mut bars, 1), [&title]);
                chart::draw_bars(buffer, bars, &charts[index], finding.unwrap_or(CALM));
                if charts[index].scale.is_some() {
                    self.draw_marks(buffer, bars, &runs[index]);
                }
            }
        }
    }

    /// A run's name, and the one thing to know about it.
    fn run_title(&self, index: usize, run: &Run) -> Line<'static> {
        let name = match index == self.app.focus {
            true => lines::span(format!("▸{} ", run.name), ACCENT.bold()),
            false => lines::span(format!("{} ", run.name), BOLD),
        };
        let state = self.fix_states(index, run).into_iter().next();
        let mut title = match (&run.end, state) {
            (Some(end), _) => lines::line(end.ended.title(), FAINT),
            // A lane is named after its fix already.
            (None, Some(state)) if run.name.starts_with(&state.fix.to_string()) => {
                sites::fix_line(&state, state.words())
            }
            (None, Some(state)) => sites::fix_line(&state, &state.label()),
            (None, None) if run.last.is_none() => lines::line("waiting", FAINT),
            (None, None) if run.diagnosis.verdict == Verdict::Leak => lines::line("LEAK", BAD),
            (None, None) if run.diagnosis.verdict == Verdict::Growing => lines::line("GROWING", DOUBTFUL),
            (None, None) => Line::default(),
        };
        title.spans.insert(0, name);
        title
    }

    fn ranks_table(&self) -> Table {
        let row = |run: &Run| {
            let [name, step, memory, verdict, place] = run.rank_cells();
            let verdict = lines::line(verdict, style::tone(run));
            vec![
                lines::line(name, PLAIN),
                lines::line(step, PLAIN),
                lines::line(memory, PLAIN),
                verdict,
                lines::line(place, PLAIN),
            ]
        };
        let headings = Run::RANK_HEADINGS.map(str::to_owned).into();
        Table { headings, figures: 1..3, rows: self.board.runs.iter().map(row).collect(), selected: None }
    }
}

fn lanes_table(comparison: &Comparison) -> Table {
    let row = |(index, lane): (usize, &Lane)| {
        let style = if comparison.best_lane == Some(index) { GOOD } else { PLAIN };
        lane.cells().map(|cell| lines::line(cell, style)).into()
    };
    let headings = Comparison::HEADINGS.map(str::to_owned).into();
    Table { headings, figures: 1..4, rows: comparison.lanes.iter().enumerate().map(row).collect(), selected: None }
}
