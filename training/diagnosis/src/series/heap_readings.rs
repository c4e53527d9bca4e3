//! Keeps what a search of the program leaves behind, such as a thread's arena, from passing for the program's growth.

#[derive(Debug, Default)]
pub struct HeapReadings {
    /// The step and the bytes of the last reading that counted.
    last: Option<(u64, i64)>,
    pub was_disturbed: bool,
    left_by_searches: i64,
}

impl HeapReadings {
    /// What to take off a reading. Across a search, the program is credited with `known_rate` and no more.
    pub fn excess(&mut self, step: u64, bytes: i64, known_rate: f64) -> i64 {
        let was_disturbed = std::mem::take(&mut self.was_disturbed);
        if let Some((before, last)) = self.last.filter(|_| was_disturbed) {
            let expected = last + (known_rate * (step - before) as f64) as i64;
            self.left_by_searches += (bytes - self.left_by_searches - expected).max(0);
        }
        self.last = Some((step, bytes - self.left_by_searches));
        self.left_by_searches
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_during_a_search_is_taken_off_every_later_reading() {
        let mut readings = HeapReadings::default();
        let corrected = [(10, 1_000, false), (20, 5_100, true), (30, 5_200, false)].map(|(step, bytes, disturbed)| {
            readings.was_disturbed = disturbed;
            bytes - readings.excess(step, bytes, 10.0)
        });
        assert_eq!(corrected, [1_000, 1_100, 1_200]);
    }
}
