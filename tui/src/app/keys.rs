//! The one table of keys. It drives dispatch, the hints and the help.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use leaktop_protocol::command::FixKind;

/// What a key asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Move the selection, or scroll, by this many lines.
    Move(isize),
    Toggle(FixKind),
    Insist,
    Enter,
    Pause,
    StepOnce,
    /// Leave the screen to type a line to the program.
    Type,
    Travel(Travel),
    /// Go to the next run, or the previous one.
    Focus(isize),
    /// Go to the next page, or the previous one.
    Turn(isize),
    Help,
    Dismiss,
    Quit,
}

/// A move through the history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Travel {
    /// By a fiftieth of the chart.
    Leap(i64),
    Step(i64),
    Start,
    Latest,
    ZoomIn,
    ZoomOut,
    Mark,
}

/// Where the footer offers a key. The help lists every key that works.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Offer {
    Always,
    /// While training runs. These keys do nothing in a replay.
    Training,
    /// Once there is only history to look at.
    History,
    HelpOnly,
}

pub(crate) struct Binding {
    pub(crate) label: &'static str,
    pub(crate) hint: &'static str,
    pub(crate) help: &'static str,
    pub(crate) offer: Offer,
    pub(crate) keys: &'static [(KeyCode, Action)],
}

const fn bind(
    (label, hint): (&'static str, &'static str),
    help: &'static str,
    offer: Offer,
    keys: &'static [(KeyCode, Action)],
) -> Binding {
    Binding { label, hint, help, offer, keys }
}

pub(crate) const BINDINGS: &[Binding] = {
    use Action::{Dismiss, Enter, Focus, Help, Insist, Move, Pause, Quit, StepOnce, Toggle, Travel as Go, Turn, Type};
    use KeyCode::{BackTab, Char, Down, End, Esc, Home, Left, PageDown, PageUp, Right, Tab, Up};
    use Offer::{Always, HelpOnly, History, Training};
    &[
        bind(
            ("↑↓", "select"),
            "select a site, lane or rank, or scroll (also j k, PgUp PgDn)",
            Always,
            &[
                (Up, Move(-1)),
                (Char('k'), Move(-1)),
                (Down, Move(1)),
                (Char('j'), Move(1)),
                (PageUp, Move(-10)),
                (PageDown, Move(10)),
            ],
        ),
        bind(
            ("n", "no_grad"),
            "no_grad on or off: the site builds no more graph",
            Training,
            &[(Char('n'), Toggle(FixKind::NoGrad))],
        ),
        bind(
            ("d", "detach"),
            "detach on or off: cut the site's graphs and free them",
            Training,
            &[(Char('d'), Toggle(FixKind::Detach))],
        ),
        bind(("!", ""), "insist on the fix that was refused", Training, &[(Char('!'), Insist)]),
        bind(("space", "pause"), "pause or resume training", Training, &[(Char(' '), Pause), (Char('p'), Pause)]),
        bind(("s", "step"), "run one step, then pause", Training, &[(Char('s'), StepOnce)]),
        bind(("i", ""), "type a line to the program, if its prompt was not noticed", Training, &[(Char('i'), Type)]),
        bind(
            ("←→", "time"),
            "move through time (also h l; , and . move by one step)",
            History,
            &[
                (Left, Go(Travel::Leap(-1))),
                (Char('h'), Go(Travel::Leap(-1))),
                (Right, Go(Travel::Leap(1))),
                (Char('l'), Go(Travel::Leap(1))),
                (Char(','), Go(Travel::Step(-1))),
                (Char('.'), Go(Travel::Step(1))),
            ],
        ),
        bind(
            ("Home End", ""),
            "go to the first step, or follow the latest (also g G)",
            HelpOnly,
            &[
                (Home, Go(Travel::Start)),
                (Char('g'), Go(Travel::Start)),
                (End, Go(Travel::Latest)),
                (Char('G'), Go(Travel::Latest)),
            ],
        ),
        bind(
            ("+-", "zoom"),
            "zoom in or out",
            History,
            &[(Char('+'), Go(Travel::ZoomIn)), (Char('='), Go(Travel::ZoomIn)), (Char('-'), Go(Travel::ZoomOut))],
        ),
        bind(
            ("m", "mark"),
            "mark a step; two marks show what grew between them",
            History,
            &[(Char('m'), Go(Travel::Mark))],
        ),
        bind(
            ("[ ]", ""),
            "the previous or next lane or rank",
            HelpOnly,
            &[(Char('['), Focus(-1)), (Char(']'), Focus(1))],
        ),
        bind(
            ("enter", ""),
            "open the selected lane or rank, or the full diagnosis",
            HelpOnly,
            &[(KeyCode::Enter, Enter)],
        ),
        bind(
            ("tab", "page"),
            "the next page: overview, diagnosis, sites, output",
            Always,
            &[(Tab, Turn(1)), (BackTab, Turn(-1))],
        ),
        bind(("esc", ""), "dismiss messages, or clear the marks and the zoom", HelpOnly, &[(Esc, Dismiss)]),
        bind(("?", "help"), "this help", Always, &[(Char('?'), Help)]),
        bind(("q", "quit"), "quit (Ctrl-C stops training at once, Ctrl-Z suspends)", Always, &[(Char('q'), Quit)]),
    ]
};

pub(crate) fn action(key: KeyEvent) -> Option<Action> {
    let plain = !key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT);
    let mut keys = BINDINGS.iter().flat_map(|binding| binding.keys);
    keys.find(|(code, _)| plain && *code == key.code).map(|&(_, action)| action)
}

/// The key that does this.
pub(crate) fn label(action: Action) -> Option<&'static str> {
    BINDINGS.iter().find(|binding| binding.keys.iter().any(|key| key.1 == action)).map(|binding| binding.label)
}

pub(crate) fn is_control(key: KeyEvent, letter: char) -> bool {
    key.modifiers.contains(KeyModifiers::CONTROL) && key.code == KeyCode::Char(letter)
}
