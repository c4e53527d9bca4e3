//! leaktop
