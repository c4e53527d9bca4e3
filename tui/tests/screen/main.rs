//! The screen, driven by keys over scripted boards.

mod driver;
mod fixes;
mod foreign;
mod frames;
mod navigation;
mod report;
mod script;
