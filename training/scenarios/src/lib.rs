//! The tch models that leaktop demo trains.
