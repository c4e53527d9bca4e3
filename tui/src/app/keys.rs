//! The one table of keys. An entry says what its keys do, and gives their hint and their line of help.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use leaktop_protocol::command::FixKind;
use leaktop_view::board::Board;

use super::listing::Listing;
use super::state::{App, Dialog, Page};
use super::timeline::Travel;
use crate::mode::{Exit, Mode};

type Action = fn(&mut App, &Board);

/// When keys are of use, which decides where they are offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Always,
    /// They change training, and do nothing once it has ended.
    Training,
    /// They reach the program, which a recording does not have.
    Program,
    /// They always work, but a narrow footer offers them only when there is nothing but history to look at.
    History,
    /// The same, but they are also offered on the timeline of a step.
    Cursor,
    /// They move among rows or lines, which that page does not have.
    Rows,
    /// They are offered on the page of sites.
    Sites,
}

pub(crate) struct Binding {
    pub(crate) label: &'static str,
    /// Its word in the footer. Without one, it is only in the help.
    pub(crate) hint: Option<fn(&App, &Board) -> &'static str>,
    pub(crate) help: &'static str,
    pub(crate) purpose: Purpose,
    /// Whether the rows of sites stay as they are. Moving among ten thousand must not measure them all again.
    keeps_rows: bool,
    keys: &'static [(&'static [KeyCode], Action)],
}

const USUAL: Binding =
    Binding { label: "", hint: None, help: "", purpose: Purpose::Always, keeps_rows: false, keys: &[] };

pub(crate) const BINDINGS: &[Binding] = {
    use KeyCode::{BackTab, Char, Down, End, Enter, Esc, Home, Left, PageDown, PageUp, Right, Tab, Up};
    &[
        Binding {
            label: "↑↓",
            hint: Some(|app, board| app.words_for(app.page(board), board).1),
            help: "select a site, lane or rank, or scroll (also j k, the mouse)",
            purpose: Purpose::Rows,
            keeps_rows: true,
            keys: &[
                (&[Up, Char('k')], |app, board| app.move_by(-1, board)),
                (&[Down, Char('j')], |app, board| app.move_by(1, board)),
                (&[PageUp], |app, board| app.move_by(-10, board)),
                (&[PageDown], |app, board| app.move_by(10, board)),
            ],
        },
        Binding {
            label: fix_label(FixKind::NoGrad),
            hint: Some(|_, _| "no_grad"),
            help: "no_grad on or off: the selected line builds no more graph",
            purpose: Purpose::Training,
            keys: &[(&[Char('n')], |app, board| app.switch_fix(FixKind::NoGrad, board))],
            ..USUAL
        },
        Binding {
            label: fix_label(FixKind::Detach),
            hint: Some(|_, _| "detach"),
            help: "detach on or off: cut that line's graphs, and free them",
            purpose: Purpose::Training,
            keys: &[(&[Char('d')], |app, board| app.switch_fix(FixKind::Detach, board))],
            ..USUAL
        },
        Binding {
            label: "!",
            help: "apply the refused fix anyway, though it may change training",
            purpose: Purpose::Training,
            keys: &[(&[Char('!')], App::insist)],
            ..USUAL
        },
        Binding {
            label: INTENDED_LABEL,
            help: "mark the selected growth as intended, or unmark it",
            purpose: Purpose::Training,
            keys: &[(&[Char('x')], App::switch_intended)],
            ..USUAL
        },
        Binding {
            label: "t",
            help: "trace every step, or again only those that need it",
            purpose: Purpose::Training,
            keys: &[(&[Char('t')], App::switch_tracing)],
            ..USUAL
        },
        Binding {
            label: "space",
            hint: Some(|app, board| match board.runs.get(app.focus) {
                Some(run) if run.paused => "resume",
                _ => "pause",
            }),
            help: "pause or resume training",
            purpose: Purpose::Training,
            keys: &[(&[Char(' '), Char('p')], |app, board| app.requests.pause_or_resume(board))],
            ..USUAL
        },
        Binding {
            label: "s",
            hint: Some(|_, _| "step"),
            help: "run one step, then pause",
            purpose: Purpose::Training,
            keys: &[(&[Char('s')], |app, board| app.requests.step_once(board))],
            ..USUAL
        },
        Binding {
            label: "i",
            help: "type a line to the program, if its prompt was not noticed",
            purpose: Purpose::Program,
            keys: &[(&[Char('i')], App::wish_to_type)],
            ..USUAL
        },
        Binding {
            label: "←→",
            hint: Some(|app, board| if app.page(board) == Page::Timeline { "operator" } else { "time" }),
            help: "move through time (also h l; , . by one; Home End)",
            purpose: Purpose::Cursor,
            keys: &[
                (&[Left, Char('h')], |app, board| app.travel(Travel::Jump(-1), board)),
                (&[Right, Char('l')], |app, board| app.travel(Travel::Jump(1), board)),
                (&[Char(',')], |app, board| app.travel(Travel::Step(-1), board)),
                (&[Char('.')], |app, board| app.travel(Travel::Step(1), board)),
                (&[Home, Char('g')], |app, board| app.travel(Travel::Start, board)),
                (&[End, Char('G')], |app, board| app.travel(Travel::Latest, board)),
            ],
            ..USUAL
        },
        Binding {
            label: "+-",
            hint: Some(|_, _| "zoom"),
            help: "zoom in or out",
            purpose: Purpose::History,
            keys: &[
                (&[Char('+'), Char('=')], |app, board| app.travel(Travel::ZoomIn, board)),
                (&[Char('-')], |app, board| app.travel(Travel::ZoomOut, board)),
            ],
            ..USUAL
        },
        Binding {
            label: "m",
            hint: Some(|_, _| "mark"),
            help: "mark a step; two marks show what grew between them",
            purpose: Purpose::History,
            keys: &[(&[Char('m')], |app, board| app.travel(Travel::Mark, board))],
            ..USUAL
        },
        Binding {
            label: "o",
            hint: Some(|_, _| "sort"),
            help: "sort the sites by growth, memory, graph nodes or line",
            purpose: Purpose::Sites,
            keys: &[(&[Char('o')], |app, _| app.list(Listing::next_order))],
            ..USUAL
        },
        Binding {
            label: "/",
            hint: Some(|_, _| "filter"),
            help: "show only the sites that have some text",
            purpose: Purpose::Sites,
            keys: &[(&[Char('/')], |app, _| app.list(|listing| listing.is_typing = true))],
            ..USUAL
        },
        Binding {
            label: IDLE_LABEL,
            help: "show or hide the sites that have nothing alive",
            purpose: Purpose::Sites,
            keys: &[(&[Char('z')], |app, _| app.list(|listing| listing.shows_idle ^= true))],
            ..USUAL
        },
        Binding {
            label: "[ ]",
            help: "the previous or next lane or rank",
            keys: &[
                (&[Char('[')], |app, board| app.step_focus(-1, board)),
                (&[Char(']')], |app, board| app.step_focus(1, board)),
            ],
            ..USUAL
        },
        Binding {
            label: "enter",
            help: "open the selected lane or rank, or the full diagnosis",
            keys: &[(&[Enter], App::open_selected)],
            ..USUAL
        },
        Binding {
            label: "P T",
            help: "what was alive at the peak; the timeline of its step",
            keys: &[
                (&[Char('P')], |app, board| app.flip(Page::Peak, board)),
                (&[Char('T')], |app, board| app.flip(Page::Timeline, board)),
            ],
            ..USUAL
        },
        Binding {
            label: "tab",
            hint: Some(|app, board| app.words_for(app.page_after(1, board), board).0),
            help: "the next page: diagnosis, sites, output, peak, timeline",
            keys: &[
                (&[Tab], |app, board| app.turn_to(app.page_after(1, board))),
                (&[BackTab], |app, board| app.turn_to(app.page_after(-1, board))),
            ],
            ..USUAL
        },
        Binding {
            label: "esc",
            help: "dismiss messages, or clear marks, zoom and filter",
            keys: &[(&[Esc], App::dismiss)],
            ..USUAL
        },
        Binding {
            label: "?",
            hint: Some(|_, _| "help"),
            help: "this help",
            keys: &[(&[Char('?')], |app, _| app.dialog = Some(Dialog::Help))],
            ..USUAL
        },
        Binding {
            label: "q",
            hint: Some(|_, _| "quit"),
            help: "quit (Ctrl-C stops training at once, Ctrl-Z suspends)",
            keys: &[(&[Char('q')], App::quit)],
            ..USUAL
        },
    ]
};

/// The key that marks growth as intended.
pub(crate) const INTENDED_LABEL: &str = "x";
/// The key that turns to the peak.
pub(crate) const PEAK_LABEL: &str = "P";
/// The key that turns to the timeline of a step.
pub(crate) const TIMELINE_LABEL: &str = "T";
/// The key that unfolds the idle sites.
pub(crate) const IDLE_LABEL: &str = "z";

/// The key that switches a fix.
pub(crate) const fn fix_label(fix: FixKind) -> &'static str {
    match fix {
        FixKind::NoGrad => "n",
        FixKind::Detach => "d",
    }
}

pub(crate) fn is_control(key: KeyEvent, letter: char) -> bool {
    key.modifiers.contains(KeyModifiers::CONTROL) && key.code == KeyCode::Char(letter)
}

fn find(key: KeyEvent) -> Option<(&'static Binding, Action)> {
    let is_plain = !key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT);
    BINDINGS.iter().find_map(|binding| {
        let (_, action) = binding.keys.iter().find(|(codes, _)| is_plain && codes.contains(&key.code))?;
        Some((binding, *action))
    })
}

impl App {
    /// Takes a key, and says how to exit if that is what it means.
    pub fn press(&mut self, key: KeyEvent, board: &Board) -> Option<Exit> {
        self.notice = None;
        if is_control(key, 'c') {
            return Some(if self.mode == Mode::Visiting { Exit::LeaveRunning } else { Exit::StopTraining });
        }
        if self.listing.is_typing {
            if !key.modifiers.contains(KeyModifiers::CONTROL) {
                self.listing.type_key(key.code);
                self.measure_rows(board);
            }
            return None;
        }
        match (self.dialog.take(), key.code) {
            (Some(Dialog::Quit), KeyCode::Char('s' | 'y')) => Some(Exit::StopTraining),
            (Some(Dialog::Quit), KeyCode::Char('l')) => Some(Exit::LeaveRunning),
            (Some(Dialog::Leave), KeyCode::Char('k')) => Some(Exit::LeaveRunning),
            (Some(Dialog::Leave), KeyCode::Char('o')) => {
                self.requests.switch_own_fixes_off(board);
                Some(Exit::LeaveRunning)
            }
            (Some(question @ (Dialog::Quit | Dialog::Leave)), code) => {
                self.dialog = (!matches!(code, KeyCode::Esc | KeyCode::Char('n'))).then_some(question);
                None
            }
            (Some(Dialog::Help), KeyCode::Char('?') | KeyCode::Esc | KeyCode::Enter) => None,
            _ => self.act(find(key)?, board),
        }
    }

    fn act(&mut self, (binding, action): (&Binding, Action), board: &Board) -> Option<Exit> {
        if binding.purpose == Purpose::Training && !self.is_training(board) {
            let why = if matches!(self.mode, Mode::Replay { .. }) { "this is a recording" } else { "it has ended" };
            self.notice = Some(format!("training cannot be changed: {why}"));
        } else {
            action(self, board);
        }
        // On the page of runs, moving chooses another run, which has other rows.
        if self.exit.is_none() && (!binding.keeps_rows || self.page(board) == Page::Runs) {
            self.measure_rows(board);
        }
        self.exit.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_key_is_bound_twice_and_the_manual_names_every_binding() {
        let codes: Vec<_> = BINDINGS.iter().flat_map(|binding| binding.keys).flat_map(|(codes, _)| *codes).collect();
        assert_eq!(codes.iter().collect::<std::collections::HashSet<_>>().len(), codes.len());
        let manual = include_str!("../../../docs/screen.md");
        for Binding { label, .. } in BINDINGS {
            assert!(manual.contains(&format!("| `{label}` |")), "{label} is not in the manual");
        }
    }
}
