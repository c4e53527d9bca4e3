//! Reads the user's source, to say which line feeds a holder and what else the program does with it.
//!
//! It is parsed here and not by Python's `ast`, whose many objects would start the program's collector on our behalf.

mod files;
pub mod options;
pub mod scopes;
pub mod upkeep;
pub mod uses;

pub use files::{Line, Source};
pub use leaktop_syntax::Node;
