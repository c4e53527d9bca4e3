//! Single steps that are traced now and then. What they leave alive shows a leak that no gauge can see.

use leaktop_protocol::event::Sample;

use crate::policy::light::{SPOT_AGAIN, SPOT_EVERY, SPOT_RECORDS};

#[derive(Debug, Default)]
pub struct SpotChecks {
    next: u64,
    /// The most objects and bytes that any traced step has left.
    most: (u64, u64),
    /// The spot checks in a row that have set a record.
    records: u32,
}

impl SpotChecks {
    /// Takes in a step that was traced. Gives whether it has left more alive than any before it.
    pub fn observe(&mut self, sample: &Sample) -> bool {
        let most = (self.most.0.max(sample.tensors + sample.nodes), self.most.1.max(sample.bytes));
        std::mem::replace(&mut self.most, most) != most
    }

    /// Plans the next after a traced step. A record that is news is followed up soon.
    pub fn plan(&mut self, step: u64, is_news: bool) {
        self.records = if is_news { self.records + 1 } else { 0 };
        self.next = step + if is_news { SPOT_AGAIN } else { SPOT_EVERY };
    }

    pub fn pile_up(&self) -> bool {
        self.records >= SPOT_RECORDS
    }

    pub fn is_due_after(&self, step: u64) -> bool {
        step + 1 >= self.next
    }
}
