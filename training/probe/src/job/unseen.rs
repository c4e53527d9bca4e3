//! What cannot be watched, so that `HEALTHY` never claims more than was seen.

use leaktop_protocol::finding::{Note, NoteKind};

#[derive(Debug, Default)]
pub struct Unseen {
    /// The allocator does not say what it has handed out.
    pub heap: bool,
    /// Nothing follows the job.
    pub job: bool,
    pub children: bool,
    /// The kernel has no `smaps_rollup`.
    pub shares: bool,
    pub descriptors: bool,
    /// A descendant of which nothing can be read.
    pub hidden: bool,
    /// A descendant whose pages cannot be read.
    pub forbidden: Option<(u32, String)>,
}

impl Unseen {
    /// Takes note of a process whose status cannot be read.
    pub fn missed(&mut self, is_main: bool) {
        *(if is_main { &mut self.job } else { &mut self.hidden }) = true;
    }

    pub fn notes(&self) -> Vec<Note> {
        let fixed = [
            (
                self.heap,
                "The heap cannot be read, so growth outside tensors and graphs is not seen. leaktop can read the \
                 malloc of glibc 2.33 or later, jemalloc with statistics, and tcmalloc.",
            ),
            (self.job, "/proc cannot be followed, so other processes, descriptors and threads are not seen."),
            (self.children, "/proc does not list processes, so workers and other children are not seen."),
            (
                self.shares,
                "/proc has no smaps_rollup, so pages copied on write are not seen, and the job's sum counts a shared \
                 page once for each process.",
            ),
            (self.descriptors, "/proc does not list open files, so descriptors that pile up are not seen."),
            (self.hidden, "/proc hides a child process, as it may another user's, so its memory is not seen."),
        ];
        let forbidden = self.forbidden.iter().map(|(pid, name)| {
            format!(
                "Child process {pid} ({name}) is another user's or protects itself, so its descriptors and copied \
                 pages are not seen, and it counts with its whole resident memory."
            )
        });
        let texts = fixed.into_iter().filter(|(is_so, _)| *is_so).map(|(_, text)| text.to_owned()).chain(forbidden);
        texts.map(|text| Note { kind: NoteKind::NotSeen, text, is_minor: false }).collect()
    }
}
