//! What the operating system and the GPU driver say about the process.
#![allow(unsafe_code)]

pub mod heap;
pub mod host;
pub mod nvml;
pub mod process;
pub mod stack;
