//! The part of leaktop that watches libtorch from inside the training process.
