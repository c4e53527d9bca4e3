//! The native module of the leaktop Python package.
