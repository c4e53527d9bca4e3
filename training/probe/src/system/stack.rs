//! Native call stacks: taking them, which is quick, and turning them into lines, which is not.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::LazyLock;

use leaktop_protocol::site::Line;
use rustc_hash::FxHashMap;

use crate::trace::Trace;

/// Deeper calls are left out.
const MOST_FRAMES: usize = 96;

/// The addresses of the executable or library that this code is in. The user's Rust code is there too, and libtorch is not.
static OWN_CODE: LazyLock<Range<usize>> = LazyLock::new(|| {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
        // SAFETY: the loader describes one object, with its headers, and `found` is the range passed below.
        let (base, headers, found) = unsafe {
            let info = &*info;
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            (info.dlpi_addr as usize, headers, &mut *found.cast::<Range<usize>>())
        };
        let end = headers.iter().map(|header| (header.p_vaddr + header.p_memsz) as usize).max().unwrap_or_default();
        *found = base..base + end;
        c_int::from(found.contains(&(capture as *const () as usize)))
    }
    let mut found = 0..0;
    // SAFETY: `visit` gets the pointer to `found` that it expects, and does not keep it.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast()) };
    found
});

/// The return addresses of this thread that may be in the user's code, innermost first. Each is listed once,
/// so that recursion does not make a site for every path.
pub fn capture() -> Box<[usize]> {
    let mut addresses = Vec::with_capacity(32);
    let visit = |frame: &backtrace::Frame| {
        let address = frame.ip() as usize;
        if OWN_CODE.contains(&address) && !addresses.contains(&address) {
            addresses.push(address);
        }
        addresses.len() < MOST_FRAMES
    };
    // SAFETY: unwinding is thread-safe on Linux. The locking variant would wait while another thread symbolises.
    unsafe { backtrace::trace_unsynchronized(visit) };
    addresses.into()
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Owner {
    User,
    Library,
    Optimizer,
    /// The standard library, tch and the probe itself.
    Machinery,
}

fn owner(file: &str) -> Owner {
    let in_crate = |name: &str| file.split('/').any(|folder| folder.strip_prefix(name).is_some_and(is_version));
    let is_tch = in_crate("tch-") || in_crate("torch-sys-") || file.contains("/tch-rs");
    let is_probe = file.starts_with(concat!(env!("CARGO_MANIFEST_DIR"), "/src/")) || in_crate("backtrace-");
    let is_std = file.starts_with("/rustc/")
        || file.starts_with("/rust/deps/")
        || file.contains("/rustlib/")
        || file.starts_with("library/");
    if is_tch && file.ends_with("optimizer.rs") {
        Owner::Optimizer
    } else if is_tch || is_probe || is_std || !file.ends_with(".rs") {
        Owner::Machinery
    } else if ["/registry/src/", "/git/checkouts/", "/vendor/"].iter().any(|folder| file.contains(folder)) {
        Owner::Library
    } else {
        Owner::User
    }
}

fn is_version(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
}

/// Turns addresses into lines. The first address reads the debug info, which takes a while.
#[derive(Default)]
pub struct Symboliser {
    /// Inlining gives an address several lines.
    lines: FxHashMap<usize, Vec<(Owner, Line)>>,
}

impl Symboliser {
    pub fn trace(&mut self, addresses: &[usize]) -> Trace {
        for &address in addresses {
            self.lines.entry(address).or_insert_with(|| {
                let mut lines = Vec::new();
                backtrace::resolve(address as *mut c_void, |symbol| {
                    if let (Some(file), Some(line @ 1..)) = (symbol.filename(), symbol.lineno()) {
                        let file = file.to_string_lossy().into_owned();
                        lines.push((owner(&file), Line { file, line }));
                    }
                });
                lines
            });
        }
        let frames: Vec<_> = addresses.iter().flat_map(|address| &self.lines[address]).collect();
        // A program installed from a registry or from git is all "library".
        let user = if frames.iter().any(|frame| frame.0 == Owner::User) { Owner::User } else { Owner::Library };
        let mut below_user = frames.iter().take_while(|frame| frame.0 != user);
        let mut stack: Vec<_> = frames.iter().filter(|frame| frame.0 == user).map(|frame| frame.1.clone()).collect();
        stack.dedup();
        Trace {
            stack,
            library: below_user.find(|frame| frame.0 == Owner::Library).map(|frame| frame.1.clone()),
            in_optimizer: frames.iter().any(|frame| frame.0 == Owner::Optimizer),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_told_apart_by_where_cargo_keeps_them() {
        assert_eq!(owner("/home/a/tch-experiments/src/main.rs"), Owner::User);
        assert_eq!(owner("/home/a/.cargo/registry/src/index/tch-0.27.0/src/nn/linear.rs"), Owner::Machinery);
        assert_eq!(owner("/home/a/.cargo/registry/src/index/tch-0.27.0/src/nn/optimizer.rs"), Owner::Optimizer);
        assert_eq!(owner("/home/a/.cargo/registry/src/index/rust-bert-0.23.0/src/lib.rs"), Owner::Library);
        assert_eq!(owner("/rustc/59807616/library/core/src/ops/function.rs"), Owner::Machinery);
    }
}
