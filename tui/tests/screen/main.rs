//! The screen, driven by keys over scripted boards.

mod desk;
mod fixes;
mod foreign;
mod frames;
mod navigation;
mod report;
mod script;
