//! Decides whether an edited program does the same as before.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use leaktop_protocol::text::count;

use super::attempt::{Attempt, Extent};
use super::output::Noise;

/// What two runs of the unedited program have in common, which is all that an edit can be held to.
pub enum Repeatability {
    /// The parameters and the output, but for this noise, and these files.
    Exact(Noise, BTreeSet<PathBuf>),
    /// Too little for a proof, for this reason.
    Lacking(String),
}

/// Why an edit is not kept.
#[derive(Clone, Debug, PartialEq)]
pub enum Objection {
    Fails(String),
    Hangs,
    RunsOutOfMemory,
    ChangesParameters(u64),
    ChangesBackward,
    /// It trains the same, but prints the second line in the place of the first.
    ChangesOutput([String; 2]),
    ChangesFile(PathBuf),
    NoEffect,
    StillGrows,
}

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fails(error) => write!(f, "the program fails: {error}"),
            Self::Hangs => f.write_str("the program hangs"),
            Self::RunsOutOfMemory => f.write_str("the program runs out of memory"),
            Self::ChangesParameters(step) => write!(f, "the parameters differ from step {}", count(*step)),
            Self::ChangesBackward => f.write_str("backward no longer runs as it did"),
            Self::ChangesOutput([before, after]) => write!(f, "the program prints {after} in place of {before}"),
            Self::ChangesFile(path) => write!(f, "the program no longer writes the same {}", path.display()),
            Self::StillGrows => f.write_str("the graph still grows"),
            Self::NoEffect => f.write_str("it saves little or no memory"),
        }
    }
}

impl Repeatability {
    /// `may_train` says that the source has the means to.
    pub fn of(first: &Attempt, second: &Attempt, may_train: bool) -> Self {
        let lacking = |why: &str| Self::Lacking(format!("two runs of the unpatched program {why}"));
        let has_digests = first.training.overlaps(&second.training);
        if let Some(step) = first.training.first_difference(&second.training) {
            return lacking(&format!("have different parameters from step {}", count(step)));
        } else if first.extent != second.extent {
            return lacking("do not end in the same way");
        } else if may_train && first.extent == Extent::Held && first.training.trained_steps() == 0 {
            return Self::Lacking("training had not begun when the run was stopped; give more --steps".to_owned());
        }
        // Where memory runs out depends on the rest of the machine.
        let lines = |output: &[u8]| output.split_inclusive(|&byte| byte == b'\n').count();
        let shared = if first.extent == Extent::OutOfMemory {
            lines(&first.stdout).min(lines(&second.stdout))
        } else {
            usize::MAX
        };
        let [one, other] = [first, second]
            .map(|it| Vec::from_iter(it.stdout.split_inclusive(|&byte| byte == b'\n').take(shared)).concat());
        match Noise::between(&one, &other) {
            Some(noise) if has_digests || (noise.is_empty() && !one.is_empty()) => {
                Self::Exact(noise, first.written.shared_with(&second.written))
            }
            Some(noise) if noise.is_empty() => Self::Lacking(
                "the program trains no parameters and prints nothing, so there is nothing to compare".to_owned(),
            ),
            _ => {
                let lines = Noise::default().first_difference(&one, &other, false).unwrap_or_default();
                lacking(&format!("print {}", lines.join(" and ")))
            }
        }
    }

    /// What speaks against the run `after` an edit, apart from its memory.
    pub fn objection(&self, before: &Attempt, after: &Attempt, is_like_a_toggle: bool) -> Option<Objection> {
        let has_gone_further = before.extent == Extent::OutOfMemory && after.steps() >= before.steps();
        match &after.extent {
            Extent::Failed(error) => return Some(Objection::Fails(error.clone())),
            Extent::Overdue => return Some(Objection::Hangs),
            Extent::OutOfMemory if !has_gone_further => return Some(Objection::RunsOutOfMemory),
            _ => {}
        }
        let (old, new) = (&before.training, &after.training);
        // An edit can change how many steps an evaluation counts as, and so where a run is held.
        let is_held_elsewhere = [before, after].iter().any(|it| it.extent == Extent::Held)
            && (before.extent != after.extent || new.trained_steps() > old.trained_steps());
        let is_partial = has_gone_further || is_held_elsewhere;
        let Self::Exact(noise, files) = self else {
            return (!is_partial && new.backward_nodes() != old.backward_nodes()).then_some(Objection::ChangesBackward);
        };
        if let Some(step) = new.first_difference(old) {
            return Some(Objection::ChangesParameters(step));
        }
        if (old.has_digests() && !new.overlaps(old)) || (!is_partial && new.trained_steps() != old.trained_steps()) {
            return Some(Objection::ChangesBackward);
        }
        // A saved tensor records whether it requires grad, which is all that such an edit changes of it.
        let file = before.written.first_changed(&after.written, files, is_like_a_toggle);
        // A program that is stopped may write its files a step sooner or later.
        let file = file.filter(|_| before.extent == Extent::Finished).cloned().map(Objection::ChangesFile);
        noise.first_difference(&before.stdout, &after.stdout, is_partial).map(Objection::ChangesOutput).or(file)
    }
}
