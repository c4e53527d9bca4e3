//! Address space that is set aside for the post-mortem of a process under `ulimit -v`.
//!
//! A census allocates too, and failing at that would end a program that means to catch its own error.

use crate::system::host;

const CENSUS_ROOM: usize = 4 << 20;
/// Enough for a census, the threads that label it, and the report.
const SPARE_BYTES: usize = 16 << 20;
/// A program may set its own limit at any time, so that is looked for once in so many steps.
const CHECK_EVERY: u64 = 16;

/// It is never written to, so it takes no memory.
#[derive(Default)]
pub struct Spare(Vec<u8>);

impl Spare {
    pub fn keep_up(&mut self, step: u64) {
        let is_due = self.0.capacity() == 0 && step.is_multiple_of(CHECK_EVERY);
        if is_due && host::address_space_free().is_some_and(|free| free > 8 * SPARE_BYTES as u64) {
            let _ = self.0.try_reserve_exact(SPARE_BYTES);
        }
    }

    /// Gives it up, and says whether there is now room for a census.
    pub fn make_room(&mut self) -> bool {
        self.0 = Vec::new();
        Vec::<u8>::new().try_reserve_exact(CENSUS_ROOM).is_ok()
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.capacity()
    }
}
