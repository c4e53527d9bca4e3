//! What a finding about other processes says.

use leaktop_protocol::event::Language;
use leaktop_protocol::finding::{Finding, Kind};
use leaktop_protocol::job::Role;
use leaktop_protocol::site::{Line, Place};

use crate::sources::Sources;

/// Why other processes take ever more memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// They keep what they make.
    Kept,
    /// They write to pages that they shared with their parent.
    Copied,
    /// They keep nothing, but their heaps get ever more holes.
    Fragmented,
    /// There are ever more of them.
    Piled,
}

/// The processes of a role, as a plural.
pub fn processes(role: Role) -> &'static str {
    if role == Role::Worker { "data loader's workers" } else { "child processes" }
}

#[derive(Debug)]
pub struct Writer {
    language: Language,
    sources: Sources,
}

impl Writer {
    pub fn new(language: Language) -> Self {
        Self { language, sources: Sources::default() }
    }

    /// The part of a finding that says where and why.
    pub fn finding(&mut self, cause: Cause, role: Role, lines: &[Line], holder: Option<&str>) -> Finding {
        Finding {
            kind: Kind::HostGrowth,
            process: role,
            sites: lines.iter().cloned().map(Place::at).collect(),
            source: lines.iter().filter_map(|line| self.sources.excerpt(line)).collect(),
            holder: holder.map(str::to_owned),
            explanation: self.explanation(cause, role).to_owned(),
            change: self.change(cause, role, holder),
            ..Finding::default()
        }
    }

    fn explanation(&self, cause: Cause, role: Role) -> &'static str {
        match (cause, role, self.language) {
            (Cause::Kept, Role::Worker, _) => {
                "The data loader's workers keep objects that they make while loading, each in its own copy of the \
                 data set, where the training process cannot see them. If this is a cache that is meant to fill, \
                 mark its line with --ignore."
            }
            (Cause::Kept, ..) => {
                "A child process keeps more and more memory. It is outside the training process, so neither no_grad \
                 nor detach helps."
            }
            (Cause::Copied, _, Language::Python) => {
                "Forked processes share their parent's memory until they write to it (copy-on-write), and merely \
                 reading a Python object writes its reference count. So its page is copied, until each process has \
                 its own copy of all that it reads. Nothing new is kept, and growth ends at the parent's size for \
                 each process."
            }
            (Cause::Copied, _, Language::Rust) => {
                "Forked processes share their parent's memory until they write to it (copy-on-write), and these \
                 write to ever more of it. Nothing new is kept, and growth ends at the parent's size for each process."
            }
            (Cause::Fragmented, ..) => {
                "The data loader's workers free what they make, but it leaves holes in their heaps that malloc \
                 neither reuses nor gives back (fragmentation)."
            }
            (Cause::Piled, Role::Worker, _) => {
                "New data-loader workers are started again and again, and the old ones stay alive, since their loader \
                 or its iterator is still held."
            }
            (Cause::Piled, ..) => {
                "New child processes are started again and again, and the old ones never end. Dropping the variable \
                 does not stop a process."
            }
        }
    }

    fn change(&self, cause: Cause, role: Role, holder: Option<&str>) -> String {
        let named = holder.map(|holder| format!("`{holder}`"));
        match (cause, role, self.language, named) {
            (Cause::Kept, _, _, Some(holder)) => format!("Give {holder} a limit, or do not store each sample in it."),
            (Cause::Kept, Role::Worker, ..) => {
                "Store nothing per sample in the data set: copy a record before adding to it, and give any cache a limit."
                    .to_owned()
            }
            (Cause::Kept, ..) => "Limit what that process keeps, or replace the process now and then.".to_owned(),
            (Cause::Copied, _, Language::Python, holder) => format!(
                "Hold {} in a numpy array, a tensor or an Arrow table, not as many Python objects, and never write to it.",
                holder.as_deref().unwrap_or("the data")
            ),
            (Cause::Copied, _, Language::Rust, _) => {
                "Only read the inherited data, or put it in shared memory.".to_owned()
            }
            (Cause::Fragmented, ..) => {
                "Run with MALLOC_MMAP_THRESHOLD_=65536, or preload jemalloc, so that freed samples are given back."
                    .to_owned()
            }
            (Cause::Piled, Role::Worker, ..) => {
                "Build the DataLoader once and reuse it, or drop every reference to the old loaders and iterators."
                    .to_owned()
            }
            (Cause::Piled, _, Language::Python, _) => {
                "Start the process or pool once and reuse it, or stop and join the old one before starting the next."
                    .to_owned()
            }
            (Cause::Piled, _, Language::Rust, _) => {
                "Start the process once and reuse it, or kill() and wait() for the old one before starting the next."
                    .to_owned()
            }
        }
    }
}
