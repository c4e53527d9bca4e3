//! What a viewer makes of the events: history, comparisons, recordings and reports. It knows no terminal.
//!
//! This crate is internal. Programs depend on `leaktop`, whose API is the stable one.

pub mod board;
pub mod chart;
pub mod comparison;
pub mod diff;
mod fix_changes;
pub mod gauge;
pub mod headline;
mod heap_size;
pub mod history;
pub mod holdings;
pub mod long_step;
pub mod metrics;
mod past_sample;
pub mod peak_rows;
pub mod plot;
pub mod recording;
pub mod report;
mod retelling;
pub mod router;
pub mod run;
pub mod site_rows;
pub mod stack;
pub mod step_view;
mod tables;
pub mod unit;
