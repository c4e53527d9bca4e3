//! The processes of one job: the training process and all that descend from it.

use serde::{Deserialize, Serialize};

use crate::names::named_enum;

named_enum! {
    /// What a process is to the job.
    Role {
        /// It trains.
        #[default]
        Main = "main",
        /// A data loader's worker.
        Worker = "worker",
        /// Any other descendant.
        Child = "child",
    }
}

/// One process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    /// Its id.
    pub pid: u32,
    /// What it is to the job.
    pub role: Role,
    /// Its proportional set size, in which a shared page counts once over all its users.
    pub bytes: u64,
}

/// The job at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    /// The steps complete.
    pub step: u64,
    /// The sum over its processes.
    pub bytes: u64,
    /// The training process first.
    pub processes: Vec<Process>,
}
