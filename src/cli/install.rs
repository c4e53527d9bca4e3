//! The two ways in which the command is installed.

use std::path::PathBuf;

use crate::child::find_python;
use crate::error::Error;
use crate::options::variable;

/// How the command was installed.
#[derive(Clone, Debug)]
pub enum Host {
    /// By Cargo, with libtorch linked.
    #[cfg(feature = "tch")]
    Cargo,
    /// By pip.
    Wheel {
        /// The Python that has the package.
        python: PathBuf,
        /// The script that `demo` runs.
        demo_script: PathBuf,
    },
}

impl Host {
    /// The Python that runs scripts.
    pub(super) fn python(&self) -> Result<PathBuf, Error> {
        match self {
            Self::Wheel { python, .. } if variable("LEAKTOP_PYTHON").is_none() => Ok(python.clone()),
            _ => find_python(),
        }
    }
}
