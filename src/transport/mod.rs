//! How events travel between processes: to the command that started the program, and to one that attaches later.

pub mod attach;
pub mod socket;
