//! The phrases that the screen, the log and the reports all use for the protocol's values.

mod diagnosis;
mod memory;
