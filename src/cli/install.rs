//! The two ways in which the command is installed.

use std::path::PathBuf;

use crate::error::Error;
use crate::options::variable;
use crate::supervise::child::{Program, find_python};

/// The current folder comes off the path, since it may hold anything named leaktop.
const START_WHEEL: &str =
    "import sys; sys.path[:] = filter(None, sys.path); from leaktop.__main__ import main; sys.exit(main())";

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
    /// The command that starts leaktop again.
    pub(super) fn leaktop(&self) -> Result<Program, Error> {
        let (executable, args) = match self {
            #[cfg(feature = "tch")]
            Self::Cargo => (std::env::current_exe().map_err(Error::cannot("find leaktop's own executable"))?, vec![]),
            Self::Wheel { python, .. } => (python.clone(), vec!["-B".into(), "-c".into(), START_WHEEL.into()]),
        };
        Ok(Program::new("leaktop".to_owned(), executable, args))
    }

    /// The Python that runs scripts.
    pub(super) fn python(&self) -> Result<PathBuf, Error> {
        match self {
            Self::Wheel { python, .. } if variable("LEAKTOP_PYTHON").is_none() => Ok(python.clone()),
            _ => find_python(),
        }
    }
}
