//! The words that a training process and its viewer share: events, commands, findings, and their encoding.
//!
//! This crate is internal. Programs depend on `leaktop`, whose API is the stable one.

pub mod codec;
pub mod command;
pub mod event;
pub mod failure;
pub mod finding;
pub mod job;
pub mod lane;
mod names;
pub mod peak;
mod phrases;
pub mod site;
pub mod text;
pub mod timeline;
