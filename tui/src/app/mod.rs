//! The state of the screen. Keys become actions, actions change the state, and drawing reads it.

pub(crate) mod alerts;
pub(crate) mod keys;
pub(crate) mod requests;
mod timeline;
mod toggle;

use std::cell::Cell;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use crossterm::event::{KeyCode, KeyEvent};
use leaktop_protocol::command::{Command, FixKind};
use leaktop_protocol::finding::{Status, Verdict};
use leaktop_protocol::site::Place;
use leaktop_view::board::Board;
use leaktop_view::plot::Window;
use leaktop_view::rows::{Measure, Row, RowKey};
use leaktop_view::run::Run;

use crate::{Exit, Mode, Output};
use alerts::Alert;
use keys::Action;
use requests::{Requests, training};
use timeline::Timeline;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Page {
    /// Lanes or ranks, side by side.
    Runs,
    Overview,
    Diagnosis,
    Sites,
    Output,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialog {
    Help,
    Quit,
}

/// The row that the user has moved to or toggled.
struct Selection {
    key: RowKey,
    /// The places toggled from it. They outlive the row, which a finding may absorb.
    toggled: Vec<Place>,
}

/// The screen without the terminal: it takes keys and a board, and gives frames and commands.
pub struct App {
    pub(crate) mode: Mode,
    pub(crate) output: Output,
    /// `None` is the first page, whichever that is.
    page: Option<Page>,
    pub(crate) dialog: Option<Dialog>,
    /// The run that the pages of one run show. It follows the leak until the user chooses.
    pub(crate) focus: usize,
    focus_chosen: bool,
    pub(crate) rows: Vec<Row>,
    pub(crate) selected: usize,
    /// `None` selects the fastest-growing row.
    selection: Option<Selection>,
    /// Lines scrolled on a page of text. Drawing caps it, since only drawing knows the page's length.
    pub(crate) scroll: Cell<usize>,
    pub(crate) timeline: Timeline,
    pub(crate) requests: Requests,
    /// A fix asked for before anything had grown.
    pub(crate) waiting: Option<FixKind>,
    /// Why the last key did nothing.
    pub(crate) notice: Option<String>,
    dismissed: HashSet<u64>,
    wishes_to_type: bool,
    /// The steps of all runs together, and when that number was first seen.
    progress: Option<(u64, Instant)>,
    /// How long training has gone without a step, unless it is paused.
    pub(crate) silence: Duration,
}

impl App {
    /// A screen on its first page.
    pub fn new(mode: Mode, output: Output) -> Self {
        Self {
            mode,
            output,
            page: None,
            dialog: None,
            focus: 0,
            focus_chosen: false,
            rows: Vec::new(),
            selected: 0,
            selection: None,
            scroll: Cell::new(0),
            timeline: Timeline::default(),
            requests: Requests::default(),
            waiting: None,
            notice: None,
            dismissed: HashSet::new(),
            wishes_to_type: false,
            progress: None,
            silence: Duration::ZERO,
        }
    }

    /// Catches up with the board. Call it before drawing a board that has changed.
    pub fn refresh(&mut self, board: &Board, now: Instant) {
        let steps = board.total_steps();
        self.progress.take_if(|(known, _)| *known != steps || board.runs.iter().any(|run| run.paused));
        self.silence = now - self.progress.get_or_insert((steps, now)).1;
        self.measure_rows(board);
    }

    fn measure_rows(&mut self, board: &Board) {
        self.requests.settle(board);
        if !self.focus_chosen && !self.is_comparison(board) {
            // Ranks that leak alike would take turns at being the worst, so a leaking rank keeps the focus.
            let leaks = board.runs.get(self.focus).is_some_and(|run| run.diagnosis.verdict == Verdict::Leak);
            self.focus = board.worst_run().filter(|_| !leaks).unwrap_or(self.focus);
        }
        let Some(run) = board.runs.get(self.focus) else { return };
        self.rows = run.rows(self.measure(run));
        self.selected = self.find_selection(run).unwrap_or(0);
        if let Some(fix) = self.waiting.take().filter(|_| run.end.is_none()) {
            if run.diagnosis.verdict == Verdict::Healthy {
                self.notice = Some(format!("nothing grows, so {fix} was not applied"));
            } else {
                self.toggle_row(fix, board);
            }
        }
    }

    fn find_selection(&self, run: &Run) -> Option<usize> {
        let Some(Selection { key, toggled }) = &self.selection else {
            let vague =
                |row: &Row| row.finding(run).is_some_and(|f| f.status == Status::Suspected && f.sites.is_empty());
            return self.rows.iter().position(|row| !vague(row));
        };
        let absorbed = |row: &Row| matches!(key, RowKey::Place(site) if row.members.contains(site));
        (self.rows.iter().position(|row| row.key == *key))
            .or_else(|| self.rows.iter().position(|row| absorbed(row) || row.is_under(run, toggled)))
    }

    /// Takes a key, and says how to exit if that is what it means.
    pub fn press(&mut self, key: KeyEvent, board: &Board) -> Option<Exit> {
        self.notice = None;
        if keys::is_control(key, 'c') {
            return Some(Exit::StopTraining);
        }
        match (self.dialog.take(), key.code) {
            (Some(Dialog::Quit), KeyCode::Char('s' | 'y')) => Some(Exit::StopTraining),
            (Some(Dialog::Quit), KeyCode::Char('l')) => Some(Exit::LeaveRunning),
            (Some(Dialog::Quit), code) => {
                self.dialog = (!matches!(code, KeyCode::Esc | KeyCode::Char('n'))).then_some(Dialog::Quit);
                None
            }
            (Some(Dialog::Help), KeyCode::Char('?') | KeyCode::Esc | KeyCode::Enter) => None,
            _ => self.act(keys::action(key)?, board),
        }
    }

    /// The commands that keys have caused since the last call, each with the index of its run.
    pub fn take_commands(&mut self) -> Vec<(usize, Command)> {
        std::mem::take(&mut self.requests.outbox)
    }

    /// Whether the user has asked, since the last call, to type to the program.
    pub(crate) fn take_wish_to_type(&mut self) -> bool {
        std::mem::take(&mut self.wishes_to_type)
    }

    fn act(&mut self, action: Action, board: &Board) -> Option<Exit> {
        match action {
            Action::Toggle(_) | Action::Insist | Action::Pause | Action::StepOnce if !self.is_training(board) => {
                let why = if matches!(self.mode, Mode::Replay { .. }) { "this is a recording" } else { "it has ended" };
                self.notice = Some(format!("training cannot be changed: {why}"));
            }
            Action::Toggle(fix) => self.toggle(fix, board),
            Action::Insist => self.insist(board),
            Action::Pause => self.requests.pause_or_resume(board),
            Action::StepOnce => self.requests.step_once(board),
            Action::Type if self.mode == Mode::Attached && !board.done => self.wishes_to_type = true,
            Action::Type => self.notice = Some("no program is reading the keyboard".to_owned()),
            Action::Move(by) => self.move_by(by, board),
            Action::Focus(by) => self.choose_run(wrapped(self.focus, by, board.runs.len())),
            Action::Turn(by) => self.turn_to(self.page_after(by, board)),
            Action::Enter if self.page(board) == Page::Runs => self.turn_to(Page::Overview),
            Action::Enter => self.turn_to(Page::Diagnosis),
            Action::Travel(travel) => self.timeline.travel(travel, Window::over(&board.runs)),
            Action::Help => self.dialog = Some(Dialog::Help),
            Action::Dismiss if !self.alerts(board).is_empty() => {
                self.dismissed = self.all_alerts(board).iter().map(Alert::id).collect();
            }
            Action::Dismiss if self.timeline != Timeline::default() => self.timeline = Timeline::default(),
            Action::Dismiss => self.page = None,
            Action::Quit if !self.is_training(board) => return Some(Exit::LeaveRunning),
            Action::Quit if self.mode == Mode::Attached => self.dialog = Some(Dialog::Quit),
            Action::Quit => return Some(Exit::StopTraining),
        }
        // Moving among ten thousand rows must not measure them all again.
        if !matches!(action, Action::Move(_)) || self.page(board) == Page::Runs {
            self.measure_rows(board);
        }
        None
    }

    fn move_by(&mut self, by: isize, board: &Board) {
        let within = |index: usize, count: usize| index.saturating_add_signed(by).min(count.saturating_sub(1));
        match self.page(board) {
            Page::Runs => self.choose_run(within(self.focus, board.runs.len())),
            Page::Diagnosis => self.scroll.set(self.scroll.get().saturating_add_signed(by)),
            Page::Output => self.scroll.set(self.scroll.get().saturating_add_signed(-by)),
            Page::Overview | Page::Sites => {
                let target = within(self.selected, self.rows.len());
                if let Some(row) = self.rows.get(target).filter(|_| target != self.selected || self.selection.is_none())
                {
                    self.selection = Some(Selection { key: row.key, toggled: Vec::new() });
                    (self.selected, self.focus_chosen, self.waiting) = (target, true, None);
                }
            }
        }
    }

    fn choose_run(&mut self, index: usize) {
        if index != self.focus {
            self.selection = None;
        }
        (self.focus, self.focus_chosen) = (index, true);
    }

    fn turn_to(&mut self, page: Page) {
        self.page = Some(page);
        self.scroll.set(0);
    }

    pub(crate) fn pages(&self, board: &Board) -> &'static [Page] {
        let all = &[Page::Runs, Page::Overview, Page::Diagnosis, Page::Sites, Page::Output];
        let first = usize::from(board.runs.len() < 2 && !self.is_comparison(board));
        &all[first..all.len() - usize::from(matches!(self.mode, Mode::Replay { .. }))]
    }

    pub(crate) fn page(&self, board: &Board) -> Page {
        self.page.unwrap_or(self.pages(board)[0])
    }

    pub(crate) fn page_after(&self, by: isize, board: &Board) -> Page {
        let pages = self.pages(board);
        pages[wrapped(pages.iter().position(|&page| page == self.page(board)).unwrap_or(0), by, pages.len())]
    }

    pub(crate) fn is_comparison(&self, board: &Board) -> bool {
        self.mode == Mode::Compare || board.comparison.is_some()
    }

    /// Whether there is, or may yet be, training to send commands to.
    pub(crate) fn is_training(&self, board: &Board) -> bool {
        let to_come = board.runs.is_empty() || board.runs.iter().any(|run| run.events() == 0);
        !matches!(self.mode, Mode::Replay { .. }) && !board.done && (to_come || training(board).next().is_some())
    }

    /// The step of a run that is on show.
    pub(crate) fn step(&self, run: &Run) -> u64 {
        self.timeline.cursor.unwrap_or(u64::MAX).min(run.steps())
    }

    pub(crate) fn measure(&self, run: &Run) -> Measure {
        let step = self.step(run);
        self.timeline.between(step).map_or(Measure::RateAt(step), |(from, to)| Measure::Between(from, to))
    }
}

fn wrapped(index: usize, by: isize, count: usize) -> usize {
    (index as isize + by).rem_euclid(count.max(1) as isize) as usize
}
