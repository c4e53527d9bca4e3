//! Finds, explains and stops memory leaks in libtorch training, while it runs.
//!
//! Start a [`Monitor`] before you build the model, and tell it where each step ends:
//!
//! ```no_run
//! # fn train() -> f64 { 0.0 }
//! # fn main() -> Result<(), leaktop::Error> {
//! let monitor = leaktop::Monitor::start()?;
//! for _ in 0..1_000 {
//!     let loss = train();
//!     monitor.scalar("loss", loss);
//!     monitor.step();
//! }
//! let report = monitor.finish()?;
//! assert!(!report.leaks(), "{report}");
//! # Ok(())
//! # }
//! ```
//!
//! On a terminal that opens the live screen. Elsewhere it logs to stderr.
//!
//! # Settings
//!
//! | Variable | Meaning |
//! | --- | --- |
//! | `LEAKTOP_HEADLESS=1` | The log in place of the screen. |
//! | `LEAKTOP_FIX` | `auto`, or `KIND:SITE[@STEP]`. Commas separate several. |
//! | `LEAKTOP_INSIST=1` | Apply those fixes even where they would change training. |
//! | `LEAKTOP_IGNORE` | Scopes or `FILE:LINE`s whose growth is intended. Commas separate several. |
//! | `LEAKTOP_RECORD` | The file, or folder, to record to. |
//! | `LEAKTOP_OVERWRITE=1` | Replace a recording, or a file that is no report, of the same name. |
//! | `LEAKTOP_REPORT` | The file for the report, which is kept current: `.json`, `.html` or `.txt`. |
//! | `LEAKTOP_FAIL_ON_LEAK=1` | When the program exits, make its code 3 if the verdict was `leak`, or 4 unless `healthy`. |
//! | `LEAKTOP_MAX_PEAK` | Make it 3 if the peak was higher than this size, such as `20GiB`. |
//! | `LEAKTOP_METRICS` | `FILE.prom` for Prometheus, or `DIR/` for TensorBoard. |
//! | `LEAKTOP_ON_LEAK` | A shell command to run for each finding, which gets it as JSON on its standard input. |
//! | `LEAKTOP_NO_NVML=1` | Do not ask the NVIDIA driver for the device's totals. |
//!
//! Most can also stand in the project's `leaktop.toml`, as in `max-peak = "20GiB"`. A variable overrides the file.

mod api;
mod cli;
mod error;
mod fix;
mod gate;
mod options;
mod prompt;
mod rank;
mod session;
mod settings;
mod size;
mod stderr;
mod supervise;
mod threads;
mod transport;
mod viewer;

#[cfg(feature = "tch")]
pub use api::monitor::{Monitor, Scope};
pub use api::report::{Finding, Peak, Report, Site, Verdict};
pub use error::Error;

/// The manual's Rust is tested as documentation.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/library.md")]
struct Manual;

/// What the `leaktop` command and the Python package are built on. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::cli::{Host, main};
    pub use crate::gate::{excess, peak_limit};
    pub use crate::session::{Origin, Session, SessionOptions};
}
