//! The terminal interface of leaktop.
