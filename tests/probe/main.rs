//! The probe against real libtorch: exact counts, diagnoses, fixes and threads.

mod counts;
mod cuda;
mod diagnoses;
mod fixes;
mod oracle;
mod rig;
mod scenarios;
mod threads;
