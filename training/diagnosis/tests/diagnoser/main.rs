//! The whole diagnosis, on a fake process with no libtorch.

mod budget;
mod captured;
mod fake;
mod fixes;
mod heap;
mod stages;
