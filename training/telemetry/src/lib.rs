//! Events, history, diagnosis and recordings of leaktop: plain data, with no libtorch and no terminal.
//!
//! This crate is internal. Programs depend on `leaktop`, whose API is the stable one.

pub mod board;
pub mod cells;
pub mod command;
pub mod comparison;
pub mod diagnosis;
pub mod event;
pub mod finding;
pub mod history;
pub mod html;
pub mod plot;
pub mod recording;
pub mod report;
pub mod rows;
pub mod run;
pub mod site;
pub mod text;
mod weight;
