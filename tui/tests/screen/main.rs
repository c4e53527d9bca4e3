//! The screen, driven by keys over scripted boards.

mod driver;
mod fixes;
mod foreign;
mod frames;
mod job;
mod navigation;
mod peak;
mod report;
mod script;
mod sites;
mod timeline;
