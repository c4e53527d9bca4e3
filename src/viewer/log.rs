//! Decides what the log has yet to say about a board.

use std::collections::HashSet;
use std::mem::{Discriminant, discriminant};
use std::time::{Duration, Instant};

use leaktop_protocol::event::Ending;
use leaktop_protocol::finding::Outcome;
use leaktop_protocol::text;
use leaktop_view::board::Board;
use leaktop_view::report::words;
use leaktop_view::run::Run;

/// Lines of progress start this close together, and thin out as the job goes on.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(2);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);
/// With more runs than this, only the one that most needs a look reports its progress.
const MOST_IN_PROGRESS: usize = 4;

/// Something that is said once for each run.
#[derive(PartialEq, Eq, Hash)]
enum Topic {
    Start,
    Finding(u32),
    Trial(String, Outcome),
    Warning(String),
    /// An exit code can correct how a run has ended.
    End(Discriminant<Ending>),
}

pub struct Log {
    said: HashSet<(usize, Topic)>,
    board_warnings_said: usize,
    started: Instant,
    next_progress: Instant,
    /// The steps of all runs at the last line of progress.
    steps: u64,
}

/// Goes before each line about one of several runs.
fn whose(board: &Board, run: &Run) -> String {
    let is_rank = run.start.as_ref().is_some_and(|start| start.rank.is_some());
    if board.runs.len() > 1 || is_rank { format!("{}: ", run.name) } else { String::new() }
}

impl Log {
    pub fn new() -> Self {
        let started = Instant::now();
        Self {
            said: HashSet::new(),
            board_warnings_said: 0,
            started,
            next_progress: started + SHORTEST_INTERVAL,
            steps: 0,
        }
    }

    /// The lines that are due.
    pub fn news(&mut self, board: &Board) -> Vec<String> {
        let mut lines = Vec::new();
        for (index, run) in board.runs.iter().enumerate() {
            let news = self.news_of(index, run, board);
            lines.extend(news.into_iter().map(|line| whose(board, run) + &line));
        }
        lines.extend(self.warnings(board));
        lines.extend(self.progress(board));
        lines
    }

    fn news_of(&mut self, index: usize, run: &Run, board: &Board) -> Vec<String> {
        let mut is_new = |topic| self.said.insert((index, topic));
        let mut lines = Vec::new();
        if let Some(start) = run.start.as_ref().filter(|_| is_new(Topic::Start)) {
            lines.push(format!("watching {} (pid {}, torch {})", start.program, start.pid, start.torch));
        }
        for finding in run.diagnosis.findings.iter().filter(|finding| is_new(Topic::Finding(finding.id))) {
            let step = text::count(finding.confirmed_step.unwrap_or(run.diagnosis.step));
            lines.push(format!("step {step}: LEAK, {}", words::finding_line(finding)));
            lines.extend(board.comparison.is_none().then(|| format!("change: {}", finding.change)));
        }
        for trial in &run.diagnosis.fixes {
            if is_new(Topic::Trial(format!("{} {:?} {}", trial.fix, trial.sites, trial.steps()), trial.outcome)) {
                lines.push(match trial.outcome {
                    Outcome::TooEarly if trial.is_on() => words::fix_on_line(trial),
                    _ => words::trial_line(trial),
                });
            }
        }
        // The summary tells the end of a lone run.
        if let Some(end) = &run.end
            && board.runs.iter().any(|other| other.end.is_none())
            && is_new(Topic::End(discriminant(&end.ended)))
        {
            lines.push(words::ending(run));
        }
        lines
    }

    /// The warnings that have not been given.
    pub fn warnings(&mut self, board: &Board) -> Vec<String> {
        let mut lines = Vec::new();
        for (index, run) in board.runs.iter().enumerate() {
            let new = run.warnings.iter().filter(|&text| self.said.insert((index, Topic::Warning(text.clone()))));
            lines.extend(new.map(|text| format!("{}warning: {text}", whose(board, run))));
        }
        lines.extend(board.warnings[self.board_warnings_said..].iter().map(|text| format!("warning: {text}")));
        self.board_warnings_said = board.warnings.len();
        lines
    }

    fn progress(&mut self, board: &Board) -> Vec<String> {
        let steps = board.total_steps();
        if Instant::now() < self.next_progress || steps == self.steps {
            return Vec::new();
        }
        self.steps = steps;
        self.next_progress = Instant::now() + (self.started.elapsed() / 2).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        let only = board.worst_run().filter(|_| board.runs.len() > MOST_IN_PROGRESS);
        let line = |(index, run): (usize, &Run)| {
            let last = run.last.as_ref().filter(|_| run.end.is_none() && only.is_none_or(|only| only == index))?;
            let (step, verdict) = (text::count(last.step), run.diagnosis.headline());
            Some(format!("{}step {step}: {verdict}; {}", whose(board, run), words::figures(run, last)))
        };
        board.runs.iter().enumerate().filter_map(line).collect()
    }
}
