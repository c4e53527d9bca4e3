//! Syntax trees of the user's source, for the search that names a holder and for the patches of `leaktop fix`.

// The accessors are named after tree-sitter's grammar, and most need no more said.
#![allow(missing_docs)]

mod numbers;
mod python;
mod tree;

pub use numbers::Need;
pub use python::{ADDS, ADDS_ONE};
pub use tree::{File, Node};
