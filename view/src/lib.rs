//! What a viewer makes of the events: history, comparisons, recordings and reports. It knows no terminal.
//!
//! This crate is internal. Programs depend on `leaktop`, whose API is the stable one.

pub mod board;
pub mod cells;
pub mod comparison;
pub mod history;
pub mod html;
pub mod plot;
pub mod recording;
pub mod report;
pub mod rows;
pub mod run;
mod weight;
