//! Lets a viewer join a job that is running: the job's side, the viewer's side, and how the one finds the other.

mod folder;
mod jobs;
mod links;
mod visitors;

pub use self::folder::Folder;
pub use self::jobs::{Jobs, Targets};
pub use self::links::Links;
pub use self::visitors::Visitors;
