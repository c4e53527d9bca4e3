//! Starts, isolates and ends the programs that the command watches.

pub mod child;
pub mod isolation;
pub mod processes;
