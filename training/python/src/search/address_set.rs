//! The objects that a walk has seen.

use rustc_hash::FxHashMap;

/// No object is smaller than this, so no two begin within one cell.
const CELL_BYTES: usize = 16;
const PAGE_BYTES: usize = 1 << 16;
const RECENT_PAGES: usize = 32;
const WORDS_PER_PAGE: usize = PAGE_BYTES / CELL_BYTES / u64::BITS as usize;

/// One bit for each place where an object could begin. Python's objects lie close together, so this takes under a byte
/// for each, and a walk finds the next bit in the cache where a hash table would miss it.
#[derive(Default)]
pub struct AddressSet {
    pages: Vec<[u64; WORDS_PER_PAGE]>,
    by_number: FxHashMap<usize, usize>,
    /// The numbers and the indices of pages that were used lately. Objects of each size have pages of their own.
    recent: [Option<(usize, usize)>; RECENT_PAGES],
}

impl AddressSet {
    #[inline]
    fn word_and_bit(&mut self, address: usize) -> (&mut u64, u64) {
        let (number, cell) = (address / PAGE_BYTES, address % PAGE_BYTES / CELL_BYTES);
        let index = match self.recent[number % RECENT_PAGES] {
            Some((recent, index)) if recent == number => index,
            _ => *self.by_number.entry(number).or_insert_with(|| {
                self.pages.push([0; WORDS_PER_PAGE]);
                self.pages.len() - 1
            }),
        };
        self.recent[number % RECENT_PAGES] = Some((number, index));
        (&mut self.pages[index][cell / u64::BITS as usize], 1 << (cell % u64::BITS as usize))
    }

    /// Gives whether it is new.
    pub fn insert(&mut self, address: usize) -> bool {
        let (word, bit) = self.word_and_bit(address);
        std::mem::replace(word, *word | bit) & bit == 0
    }

    pub fn contains(&mut self, address: usize) -> bool {
        let (word, bit) = self.word_and_bit(address);
        *word & bit != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_and_objects_at_the_same_place_in_other_pages_are_told_apart() {
        let addresses = [0x7000_0008, 0x7000_0018, 0x7000_0408, 0x7001_0008, 0x7fff_ffff_fff0];
        let mut set = AddressSet::default();
        for (index, &address) in addresses.iter().enumerate() {
            assert!(addresses[index..].iter().all(|&later| !set.contains(later)));
            assert_eq!((set.insert(address), set.insert(address), set.contains(address)), (true, false, true));
        }
    }
}
