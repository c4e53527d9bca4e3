//! Decides what the log has yet to say about a board.

use std::collections::HashSet;
use std::mem::{Discriminant, discriminant};
use std::time::{Duration, Instant};

use leaktop_protocol::event::Ending;
use leaktop_protocol::finding::{Diagnosis, Outcome};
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
    /// By its id and the step of its confirmation, since one that was withdrawn may come back.
    Finding(u32, Option<u64>),
    Intended(u32),
    Withdrawal(u32, u64),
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
    /// The steps of all runs at the last line of progress, and the seconds of those that are taking unusually long.
    reached: (u64, f64),
}

/// Goes before each line about one of several runs.
fn whose(board: &Board, run: &Run) -> String {
    let is_rank = run.start.as_ref().is_some_and(|start| start.rank.is_some());
    if board.runs.len() > 1 || is_rank { format!("{}: ", run.name) } else { String::new() }
}

fn progress_line(run: &Run) -> Option<String> {
    let verdict = run.diagnosis.headline();
    if let Some(long) = run.unusual_step().map(|step| &step.latest) {
        let (step, time) = (text::count(long.step), text::duration(long.seconds));
        return Some(format!("in step {step} for {time}: {verdict}; {} has {}", long.device, long.in_words()));
    }
    let last = run.last.as_ref()?;
    Some(format!("step {}: {verdict}; {}", text::count(last.step), words::figures(run, last)))
}

impl Log {
    pub fn new() -> Self {
        let started = Instant::now();
        Self {
            said: HashSet::new(),
            board_warnings_said: 0,
            started,
            next_progress: started + SHORTEST_INTERVAL,
            reached: (0, 0.0),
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
        let Diagnosis { findings, ignored, withdrawn, .. } = &run.diagnosis;
        let new =
            withdrawn.iter().filter(|withdrawal| is_new(Topic::Withdrawal(withdrawal.finding.id, withdrawal.step)));
        lines.extend(new.map(words::withdrawal_line));
        let new = ignored.iter().filter(|finding| is_new(Topic::Intended(finding.id)));
        lines.extend(new.map(|finding| format!("intended growth, {}", words::intended_line(finding))));
        for finding in findings.iter().filter(|finding| is_new(Topic::Finding(finding.id, finding.confirmed_step))) {
            let step = text::count(finding.confirmed_step.unwrap_or(run.diagnosis.step));
            lines.push(format!("step {step}: LEAK, {}", words::finding_line(finding)));
            if board.comparison.is_none() {
                lines.push(format!("change: {}", finding.change));
                lines.extend(words::edit_lines(finding));
            }
        }
        for trial in &run.diagnosis.fixes {
            if is_new(Topic::Trial(format!("{} {:?} {}", trial.fix, trial.sites, trial.steps()), trial.outcome)) {
                lines.push(match trial.outcome {
                    Outcome::TooEarly if trial.is_on() => words::fix_on_line(trial),
                    _ => words::trial_line(&run.diagnosis, trial),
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
        let unusual = board.runs.iter().filter_map(Run::unusual_step);
        let reached = (board.total_steps(), unusual.map(|step| step.latest.seconds).sum());
        if Instant::now() < self.next_progress || reached == self.reached {
            return Vec::new();
        }
        self.reached = reached;
        self.next_progress = Instant::now() + (self.started.elapsed() / 2).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        let only = board.worst_run().filter(|_| board.runs.len() > MOST_IN_PROGRESS);
        let line = |(index, run): (usize, &Run)| {
            let is_shown = run.end.is_none() && only.is_none_or(|only| only == index);
            progress_line(run).filter(|_| is_shown).map(|line| whose(board, run) + &line)
        };
        board.runs.iter().enumerate().filter_map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use leaktop_protocol::event::Event;
    use leaktop_protocol::finding::{Finding, Withdrawal};
    use leaktop_protocol::peak::Progress;

    use super::*;

    fn board() -> Board {
        let mut board = Board::live(String::new());
        board.add_run(String::new());
        board
    }

    #[test]
    fn a_withdrawal_is_told_once_and_so_is_the_return_of_its_finding() {
        let (mut board, mut log) = (board(), Log::new());
        let finding = |step| Finding { confirmed_step: Some(step), ..Finding::default() };
        let withdrawn = vec![Withdrawal { finding: finding(50), step: 90, reason: "its memory was given back".into() }];
        let mut news = |findings, withdrawn| {
            board.runs[0].diagnosis = Diagnosis { findings, withdrawn, ..Diagnosis::default() };
            log.news(&board).join("\n")
        };
        assert!(news(vec![finding(50)], Vec::new()).starts_with("step 50: LEAK"));
        assert!(news(Vec::new(), withdrawn.clone()).ends_with("withdrawn at step 90: its memory was given back"));
        assert_eq!(news(Vec::new(), withdrawn.clone()), "");
        assert!(news(vec![finding(200)], withdrawn).starts_with("step 200: LEAK"));
    }

    #[test]
    fn a_long_step_is_told_at_the_pace_of_other_progress() {
        let (mut board, mut log) = (board(), Log::new());
        let progress = Progress {
            step: 1,
            seconds: 4.0,
            passes: Some(9),
            device: "cpu".into(),
            bytes: 900,
            ..Progress::default()
        };
        board.runs[0].apply(Event::Progress(progress));
        log.next_progress = Instant::now();
        assert_eq!(log.news(&board), ["in step 1 for 4 s: TOO EARLY to say; cpu has 900 B in use after 9 passes"]);
        log.next_progress = Instant::now();
        assert!(log.news(&board).is_empty());
    }
}
