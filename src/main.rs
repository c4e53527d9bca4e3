//! The `leaktop` command.

use leaktop::internal::{self, Host};

fn main() {
    std::process::exit(internal::main(std::env::args_os().collect(), Host::Cargo));
}
