//! All that decides how a session behaves, as one value.

use std::path::PathBuf;

use leaktop_tui::Mode;

use crate::options::{HOLD_AT, LANE, Options, PROOF, SOCKET, variable};
use crate::rank;

/// What has started a session.
#[derive(Clone, Debug, Default)]
pub enum Origin {
    /// The program, or the command that runs it.
    #[default]
    Program,
    /// Training in a fork of a watched process.
    Fork,
    /// A notebook, which shows the board in its cells, and has no use for a log.
    Notebook,
    /// A test with pytest's marker. It writes no files, and the plugin judges it, so it leaves the exit code alone.
    Test {
        /// Where pytest was started, and the settings are looked for. A fixture may have left it.
        folder: PathBuf,
        /// The marker's `ignore`, which adds to that of the settings.
        ignore: Vec<String>,
    },
    /// `leaktop attach`, in a program whose environment and output have nothing to do with us.
    Attach {
        /// Where its socket goes.
        folder: PathBuf,
        /// The command's options, as JSON.
        options: String,
    },
}

/// Where in a program a session is started.
#[derive(Clone, Debug, Default)]
pub struct SessionOptions {
    /// The script or executable.
    pub program: String,
    /// It covers one part of a larger program, such as a test, so the terminal and the signals are not its to take.
    pub embedded: bool,
    /// An interpreter owns the signals, and finishes the session when it exits.
    pub guest: bool,
    /// What has started it.
    pub origin: Origin,
    /// The rank that the program knows of itself, which overrules the environment.
    pub rank: Option<u32>,
}

/// The viewer that has started this process.
#[derive(Clone, Debug)]
pub struct Parent {
    pub socket: PathBuf,
    /// Whether this process is a lane of its comparison.
    pub is_lane: bool,
    pub is_proof: bool,
    /// The step after which it wants training held.
    pub hold_at: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct SessionConfig {
    pub setting: SessionOptions,
    pub options: Options,
    pub mode: Mode,
    /// Without one, the viewer runs on threads of this process.
    pub parent: Option<Parent>,
    pub rank: Option<u32>,
}

impl SessionConfig {
    /// Adds what a parent viewer and a launcher have put in the environment.
    pub fn from_env(setting: SessionOptions, options: Options, mode: Mode) -> Self {
        let (is_lane, hold_at) =
            (variable(LANE).is_some(), variable(HOLD_AT).and_then(|step| step.to_str()?.parse().ok()));
        let parent = variable(SOCKET).map(|socket| Parent {
            socket: socket.into(),
            is_lane,
            is_proof: variable(PROOF).is_some(),
            hold_at,
        });
        // At the import of torch, a process may yet turn out to be a launcher.
        let is_early = setting.guest && !setting.embedded;
        let rank = setting.rank.or_else(if is_early { rank::declared } else { rank::from_env });
        let label = match (&setting.origin, rank) {
            // Its parent has the plain names.
            (Origin::Fork, Some(rank)) => Some(format!("rank-{rank}")),
            (Origin::Fork, None) => Some(format!("pid-{}", std::process::id())),
            _ => rank::label(rank),
        };
        let options = options.with_own_files(label);
        Self { setting, options, mode, parent, rank }
    }
}
