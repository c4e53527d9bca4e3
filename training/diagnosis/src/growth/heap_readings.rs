//! Keeps what a look at the heap leaves behind, such as a thread's arena, from passing for the program's growth.

#[derive(Debug, Default)]
pub struct HeapReadings {
    /// The step and the bytes of the last reading that counted.
    last: Option<(u64, u64)>,
    was_disturbed: bool,
    left_by_looks: u64,
}

impl HeapReadings {
    /// The program's share of a step's reading. Across a look, it is credited with `known_rate` and no more.
    pub fn correct(
        &mut self,
        step: u64,
        heap: Option<u64>,
        is_disturbed: bool,
        known_rate: impl FnOnce() -> f64,
    ) -> Option<u64> {
        self.was_disturbed |= is_disturbed;
        let heap = heap.filter(|_| !is_disturbed)?;
        if let Some((before, bytes)) = self.last.filter(|_| std::mem::take(&mut self.was_disturbed)) {
            let expected = bytes + (known_rate() * (step - before) as f64) as u64;
            self.left_by_looks += heap.saturating_sub(self.left_by_looks + expected);
        }
        self.last = Some((step, heap.saturating_sub(self.left_by_looks)));
        self.last.map(|(_, bytes)| bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_during_a_look_is_taken_off_every_later_reading() {
        let mut readings = HeapReadings::default();
        let steps = [(10, 1_000, false), (15, 9_000, true), (20, 5_100, false), (30, 5_200, false)];
        let corrected =
            steps.map(|(step, heap, is_disturbed)| readings.correct(step, Some(heap), is_disturbed, || 10.0));
        assert_eq!(corrected, [Some(1_000), None, Some(1_100), Some(1_200)]);
    }
}
