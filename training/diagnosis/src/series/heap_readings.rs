//! Keeps what a search of the program leaves behind, such as a thread's arena, from passing for the program's growth.
//!
//! Two figures bound it, and the lesser counts. The gain across the search itself includes what other threads allocate
//! meanwhile. The surprise at the next reading includes any growth of the program's that is not yet known.

#[derive(Debug, Default)]
pub struct HeapReadings {
    /// The step and the bytes of the last reading that counted.
    last: Option<(u64, i64)>,
    /// What the heap has gained across the searches since then.
    pub gained_in_searches: u64,
    left_by_searches: i64,
}

impl HeapReadings {
    /// What to take off a reading, given that the program is known to gain `known_rate` per step.
    pub fn excess(&mut self, step: u64, bytes: i64, known_rate: f64) -> i64 {
        let gained = std::mem::take(&mut self.gained_in_searches) as i64;
        if let Some((before, last)) = self.last {
            let expected = last + (known_rate * (step - before) as f64) as i64;
            self.left_by_searches += (bytes - self.left_by_searches - expected).clamp(0, gained);
        }
        self.last = Some((step, bytes - self.left_by_searches));
        self.left_by_searches
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Corrects readings at steps 10, 20 and 30 of a heap that is known to gain 10 bytes a step.
    fn corrected(readings: [i64; 3], gained_in_search: u64) -> [i64; 3] {
        let mut heap = HeapReadings::default();
        std::array::from_fn(|index| {
            heap.gained_in_searches = if index == 1 { gained_in_search } else { 0 };
            readings[index] - heap.excess(10 + 10 * index as u64, readings[index], 10.0)
        })
    }

    #[test]
    fn what_a_search_leaves_is_taken_off_every_later_reading() {
        assert_eq!(corrected([1_000, 5_100, 5_200], 4_000), [1_000, 1_100, 1_200]);
    }

    #[test]
    fn growth_that_begins_beside_a_search_is_kept() {
        assert_eq!(corrected([1_000, 9_300, 17_300], 300), [1_000, 9_000, 17_000]);
    }

    #[test]
    fn what_another_thread_holds_only_during_a_search_is_not_taken_off() {
        assert_eq!(corrected([1_000, 1_100, 1_200], 50_000), [1_000, 1_100, 1_200]);
    }
}
