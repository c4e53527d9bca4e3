//! Shows the runs on standard error. On a terminal each has a chart, to the scale of the run that it is compared with.

use std::io;

use leaktop_protocol::finding::{Finding, Kind};
use leaktop_protocol::text::{bytes, count, printable};
use leaktop_view::board::Board;
use leaktop_view::history::{Figure, Series};
use leaktop_view::plot::Window;
use leaktop_view::run::Run;
use rustix::termios::tcgetwinsize;

use crate::stderr::{say, write_to};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const CHART_WIDTH: usize = 20;
/// The columns of a row beside its title and its chart, and the most that a title gets.
const FIGURES_WIDTH: usize = 30;
const LONGEST_TITLE: usize = 60;
const ERASE_LINE: &str = "\r\x1b[K";

pub struct Progress {
    is_on_terminal: bool,
    /// The number and the title of the run that is under way.
    number: usize,
    title: String,
}

/// What a chart shows, and the run whose steps and height it takes.
#[derive(Clone, Copy, Default)]
pub struct Scale<'a> {
    pub leak: Option<&'a Finding>,
    pub reference: Option<&'a Board>,
}

impl Progress {
    pub fn new(is_on_terminal: bool) -> Self {
        Self { is_on_terminal, number: 0, title: String::new() }
    }

    pub fn begin(&mut self, title: &str) {
        (self.number, self.title) = (self.number + 1, printable(title).into_owned());
        if !self.is_on_terminal {
            say(format!("run {}: {title}", self.number));
        }
    }

    pub fn show(&self, board: &Board, scale: Scale) {
        if self.is_on_terminal {
            write_to(io::stderr(), format!("{ERASE_LINE}{}", self.row(board, scale)).as_bytes());
        }
    }

    /// Leaves the run's row standing, with what came of it below.
    pub fn end(&self, board: &Board, scale: Scale, result: &str) {
        self.show(board, scale);
        match self.is_on_terminal {
            true => write_to(io::stderr(), format!("\n{}\n", self.wrapped(&format!("     {result}"))).as_bytes()),
            false => say(format!("run {}: {result}", self.number)),
        }
    }

    /// A line as it is to be written. On a terminal it is broken between words, and keeps its indentation.
    pub fn wrapped(&self, line: &str) -> String {
        let (line, indentation) = (printable(line), " ".repeat(line.len() - line.trim_start().len() + 2));
        let options = textwrap::Options::new(columns()).subsequent_indent(&indentation);
        if self.is_on_terminal { textwrap::fill(&line, options) } else { line.into_owned() }
    }

    fn row(&self, board: &Board, Scale { leak, reference }: Scale) -> String {
        let columns = columns();
        let width = columns.saturating_sub(CHART_WIDTH + FIGURES_WIDTH + 1).clamp(1, LONGEST_TITLE);
        let run = board.leading_run();
        let figure = match leak.or_else(|| run?.leaks().next()).map(|leak| leak.kind) {
            Some(kind) if kind.is_graph() => Figure::Nodes,
            Some(Kind::HostGrowth) => Figure::Heap,
            _ => Figure::Bytes,
        };
        let latest = run.and_then(|run| run.history.series(figure)?.at(run.steps())).map(|value| match figure {
            Figure::Nodes => format!("{} nodes", count(value as u64)),
            _ => bytes(value as u64),
        });
        let chart = run.map_or(String::new(), |run| chart(run, reference.and_then(Board::leading_run), figure));
        let step = run.map_or("starting".to_owned(), |run| format!("step {}", count(run.steps())));
        let (number, title, latest) = (self.number, &self.title, latest.unwrap_or_default());
        let row = format!("{number:>2} {title:width$.width$} {chart:CHART_WIDTH$} {latest:>13} {step:>11}");
        row.chars().take(columns - 1).collect()
    }
}

fn columns() -> usize {
    tcgetwinsize(io::stderr()).ok().map(|size| usize::from(size.ws_col)).filter(|&it| it > 0).unwrap_or(80)
}

fn chart(run: &Run, reference: Option<&Run>, figure: Figure) -> String {
    let runs = || [run].into_iter().chain(reference);
    let whole = |series: &Series| series.extent(0, u64::MAX);
    let highest = runs().filter_map(|run| whole(run.history.series(figure)?)).fold(0.0, |most, it| it.max.max(most));
    let bar = |window: Window| {
        let extent =
            run.history.series(figure)?.extent(window.from, window.to).filter(|_| window.from <= run.steps())?;
        BARS.get((extent.max / highest.max(1.0) * (BARS.len() - 1) as f64).round() as usize).copied()
    };
    let all = Window { from: 1, to: runs().map(Run::steps).fold(1, u64::max) };
    all.columns(CHART_WIDTH).map(|window| bar(window).unwrap_or(' ')).collect()
}
