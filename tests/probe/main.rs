//! The probe against real libtorch: exact counts, diagnoses, fixes and threads.

mod counts;
mod cuda;
mod diagnoses;
mod fixes;
mod job;
mod oracle;
mod rig;
mod scenarios;
mod threads;
