//! The whole diagnosis, on a fake process with no libtorch.

mod captured;
mod device;
mod fake;
mod fixes;
mod heap;
mod job;
mod schedule;
mod stages;
mod verdict;
