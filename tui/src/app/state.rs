//! What the screen remembers between frames, and moving about in it.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::time::{Duration, Instant};

use leaktop_protocol::command::{Command, FixKind};
use leaktop_protocol::site::Place;
use leaktop_view::board::Board;
use leaktop_view::plot::Window;
use leaktop_view::run::Run;
use leaktop_view::site_rows::{Measure, Row, RowKey};
use ratatui::layout::Rect;

use super::listing::Listing;
use super::mouse::Target;
use super::requests::{Requests, training};
use super::timeline::{Timeline, Travel};
use crate::mode::{Exit, Mode};
use crate::output::Output;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Page {
    /// Lanes or ranks, side by side.
    Runs,
    Overview,
    Diagnosis,
    Sites,
    Output,
    Peak,
    /// Memory through one step.
    Timeline,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialog {
    Help,
    Quit,
    /// Whether to keep the fixes on in a job that goes on without us.
    Leave,
}

/// The row that the user has moved to, or switched a fix on.
pub(super) struct Selection {
    pub(super) key: RowKey,
    /// The places of that fix. They outlive the row, which a finding may absorb.
    pub(super) fixed: Vec<Place>,
}

/// The screen without the terminal: it takes keys and a board, and gives frames and commands.
pub struct App {
    pub(crate) mode: Mode,
    pub(crate) output: Output,
    /// `None` is the first page, whichever that is.
    pub(super) page: Option<Page>,
    pub(crate) dialog: Option<Dialog>,
    /// The run that the pages of one run show. It follows the leak until the user chooses.
    pub(crate) focus: usize,
    pub(super) focus_chosen: bool,
    pub(crate) rows: Vec<Row>,
    pub(crate) listing: Listing,
    pub(crate) selected: usize,
    /// `None` selects the fastest-growing row.
    pub(super) selection: Option<Selection>,
    /// Lines scrolled on a page of text. Drawing caps it, since only drawing knows the page's length.
    pub(crate) scroll: Cell<usize>,
    pub(crate) timeline: Timeline,
    /// The cursor within the timeline of a step. `None` is its peak.
    pub(crate) moment: Option<usize>,
    /// What the last frame has where.
    pub(crate) targets: RefCell<Vec<(Rect, Target)>>,
    /// Without colour, patterns tell the layers of a chart apart.
    pub(crate) has_colour: bool,
    pub(crate) requests: Requests,
    /// A fix asked for before anything had grown.
    pub(crate) waiting: Option<FixKind>,
    /// Why the last key did nothing.
    pub(crate) notice: Option<String>,
    pub(super) dismissed: HashSet<u64>,
    /// Whether the screen has turned to the peak by itself, which it does once.
    pub(super) has_shown_death: bool,
    pub(super) wishes_to_type: bool,
    /// Set by a key that closes the screen.
    pub(super) exit: Option<Exit>,
    /// The steps of all runs together, and when that number was first seen.
    pub(super) progress: Option<(u64, Instant)>,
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
            listing: Listing::default(),
            selected: 0,
            selection: None,
            scroll: Cell::new(0),
            timeline: Timeline::default(),
            moment: None,
            targets: RefCell::default(),
            has_colour: true,
            requests: Requests::default(),
            waiting: None,
            notice: None,
            dismissed: HashSet::new(),
            has_shown_death: false,
            wishes_to_type: false,
            exit: None,
            progress: None,
            silence: Duration::ZERO,
        }
    }

    /// The same screen with no colour in it.
    pub fn without_colour(self) -> Self {
        Self { has_colour: false, ..self }
    }

    /// The commands that keys have caused since the last call, each with the index of its run.
    pub fn take_commands(&mut self) -> Vec<(usize, Command)> {
        std::mem::take(&mut self.requests.outbox)
    }

    /// Whether the user has asked, since the last call, to type to the program.
    pub(crate) fn take_wish_to_type(&mut self) -> bool {
        std::mem::take(&mut self.wishes_to_type)
    }

    pub(super) fn move_by(&mut self, by: isize, board: &Board) {
        let within = |index: usize, count: usize| index.saturating_add_signed(by).min(count.saturating_sub(1));
        match self.page(board) {
            Page::Runs => self.choose_run(within(self.focus, board.runs.len())),
            Page::Diagnosis | Page::Peak => self.scroll.set(self.scroll.get().saturating_add_signed(by)),
            Page::Output => self.scroll.set(self.scroll.get().saturating_add_signed(-by)),
            Page::Timeline => self.travel(Travel::Step(by as i64), board),
            Page::Overview | Page::Sites => {
                let target = within(self.selected, self.rows.len());
                if target != self.selected || self.selection.is_none() {
                    self.select(target);
                }
            }
        }
    }

    pub(super) fn select(&mut self, index: usize) {
        if let Some(row) = self.rows.get(index) {
            self.selection = Some(Selection { key: row.key, fixed: Vec::new() });
            (self.selected, self.focus_chosen, self.waiting) = (index, true, None);
        }
    }

    /// Whether the user has turned to the sites or to earlier steps, which the overview must then show.
    pub(crate) fn is_exploring(&self) -> bool {
        self.selection.is_some() || !self.timeline.marks.is_empty()
    }

    /// The rows of the table of sites, with the one that stands for those that are folded.
    pub(crate) fn table_rows(&self) -> usize {
        self.rows.len() + usize::from(self.listing.folded > 0)
    }

    /// Changes the table of sites, on the page where that shows.
    pub(super) fn list(&mut self, change: impl FnOnce(&mut Listing)) {
        change(&mut self.listing);
        self.turn_to(Page::Sites);
    }

    pub(super) fn choose_run(&mut self, index: usize) {
        if index != self.focus {
            self.selection = None;
        }
        (self.focus, self.focus_chosen) = (index, true);
    }

    pub(super) fn step_focus(&mut self, by: isize, board: &Board) {
        self.choose_run(wrapped(self.focus, by, board.runs.len()));
    }

    pub(super) fn travel(&mut self, travel: Travel, board: &Board) {
        let Some(view) =
            board.runs.get(self.focus).and_then(Run::step_view).filter(|_| self.page(board) == Page::Timeline)
        else {
            return self.timeline.travel(travel, Window::over(&board.runs));
        };
        let (now, last) = (self.moment.unwrap_or(view.climax()), view.timeline.moments.len() - 1);
        let moved = |by: i64| Some(now.saturating_add_signed(by as isize).min(last));
        self.moment = match travel {
            Travel::Jump(direction) => moved(direction * (last as i64 / 50).max(1)),
            Travel::Step(direction) => moved(direction),
            Travel::Start => Some(0),
            Travel::Latest => Some(last),
            Travel::ZoomIn | Travel::ZoomOut | Travel::Mark => self.moment,
        };
    }

    pub(super) fn open_selected(&mut self, board: &Board) {
        self.turn_to(if self.page(board) == Page::Runs { Page::Overview } else { Page::Diagnosis });
    }

    pub(super) fn wish_to_type(&mut self, board: &Board) {
        self.wishes_to_type = self.mode == Mode::Attached && !board.done;
        self.notice = (!self.wishes_to_type).then(|| "no program is reading the keyboard".to_owned());
    }

    /// Only the user's own training is worth a question.
    pub(super) fn quit(&mut self, board: &Board) {
        match (self.is_training(board), self.mode) {
            (false, _) => self.exit = Some(Exit::LeaveRunning),
            (true, Mode::Attached) => self.dialog = Some(Dialog::Quit),
            (true, Mode::Visiting) if !self.requests.own_fixes(board).is_empty() => self.dialog = Some(Dialog::Leave),
            (true, Mode::Visiting) => self.exit = Some(Exit::LeaveRunning),
            (true, _) => self.exit = Some(Exit::StopTraining),
        }
    }

    /// What a page is called, and what moving up and down does on it.
    pub(crate) fn words_for(&self, page: Page, board: &Board) -> (&'static str, &'static str) {
        match page {
            Page::Runs if self.is_comparison(board) => ("lanes", "lane"),
            Page::Runs => ("ranks", "rank"),
            Page::Overview => ("overview", "site"),
            Page::Diagnosis => ("diagnosis", "scroll"),
            Page::Sites => ("sites", "site"),
            Page::Output => ("output", "scroll"),
            Page::Peak => ("peak", "scroll"),
            Page::Timeline => ("timeline", "operator"),
        }
    }

    pub(super) fn turn_to(&mut self, page: Page) {
        self.page = Some(page);
        self.scroll.set(0);
    }

    /// Turns to a page, or back from it.
    pub(super) fn flip(&mut self, page: Page, board: &Board) {
        self.turn_to(if self.page(board) == page { Page::Overview } else { page });
    }

    pub(crate) fn pages(&self, board: &Board) -> Vec<Page> {
        let is_there = |page: &Page| match page {
            Page::Runs => board.runs.len() > 1 || self.is_comparison(board),
            Page::Output => !matches!(self.mode, Mode::Replay { .. } | Mode::Visiting),
            _ => true,
        };
        let all = [Page::Runs, Page::Overview, Page::Diagnosis, Page::Sites, Page::Output, Page::Peak, Page::Timeline];
        all.into_iter().filter(is_there).collect()
    }

    pub(crate) fn page(&self, board: &Board) -> Page {
        self.page.unwrap_or_else(|| self.pages(board)[0])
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
