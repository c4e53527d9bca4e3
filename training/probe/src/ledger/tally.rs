//! Running totals of the ledger, per site and per device.

use leaktop_protocol::event::{Counts, SiteCounts};
use leaktop_protocol::site::SiteId;

use super::live_set::Amount;
use crate::counters::Totals;

#[derive(Clone, Copy, Default)]
struct Row {
    now: Counts,
    reported: Counts,
    is_touched: bool,
    /// The most steps after their own in which backward has run the site's nodes.
    backward_lag: Option<u32>,
    /// The latest step in which it has.
    last_backward: Option<u64>,
}

#[derive(Default)]
pub struct Tally {
    pub totals: Totals,
    rows: Vec<Row>,
    touched: Vec<SiteId>,
}

impl Tally {
    fn row(&mut self, site: SiteId) -> &mut Row {
        if self.rows.len() <= site as usize {
            self.rows.resize(site as usize + 1, Row::default());
        }
        &mut self.rows[site as usize]
    }

    fn change(&mut self, site: SiteId, before: Counts, after: Counts) {
        let row = self.row(site);
        row.now -= before;
        row.now += after;
        if !std::mem::replace(&mut row.is_touched, true) {
            self.touched.push(site);
        }
        self.totals.counts -= before;
        self.totals.counts += after;
    }

    pub fn change_tensor(&mut self, site: SiteId, before: Amount, after: Amount) {
        let counts = |amount: Amount| Counts { tensors: amount.size(), ..Counts::default() };
        self.change(site, counts(before), counts(after));
    }

    pub fn change_node(&mut self, site: SiteId, before: Amount, after: Amount) {
        let counts = |amount: Amount| Counts { nodes: amount.size(), ..Counts::default() };
        self.change(site, counts(before), counts(after));
    }

    pub fn change_storage(&mut self, site: SiteId, before: Amount, after: Amount) {
        let counts = |amount: Amount| Counts { bytes: amount.size(), ..Counts::default() };
        self.change(site, counts(before), counts(after));
        self.totals.shared_bytes = self.totals.shared_bytes + after.shared_size() - before.shared_size();
        if before.size() > 0 {
            *self.totals.device_bytes.entry(before.device()).or_default() -= before.size();
        }
        if after.size() > 0 {
            *self.totals.device_bytes.entry(after.device()).or_default() += after.size();
        }
    }

    pub fn backward_ran(&mut self, site: SiteId, step: u64, lag: u64) {
        let row = self.row(site);
        row.last_backward = Some(step);
        row.backward_lag = row.backward_lag.max(Some(lag as u32));
    }

    pub fn backward_lag(&self, site: SiteId) -> Option<u64> {
        self.rows.get(site as usize)?.backward_lag.map(u64::from)
    }

    pub fn last_backward(&self, site: SiteId) -> Option<u64> {
        self.rows.get(site as usize)?.last_backward
    }

    pub fn site(&self, site: SiteId) -> SiteCounts {
        let Counts { tensors, bytes, nodes } = self.rows.get(site as usize).map(|row| row.now).unwrap_or_default();
        SiteCounts { site, tensors, bytes, nodes }
    }

    /// The sites with anything alive.
    pub fn live_sites(&self) -> impl Iterator<Item = SiteId> {
        (0..).zip(&self.rows).filter(|(_, row)| row.now != Counts::default()).map(|(site, _)| site)
    }

    /// A site's counts as of the last call of [`Tally::take_changes`]. They stand while steps are not traced.
    pub fn reported(&self, site: SiteId) -> SiteCounts {
        let Counts { tensors, bytes, nodes } = self.rows.get(site as usize).map(|row| row.reported).unwrap_or_default();
        SiteCounts { site, tensors, bytes, nodes }
    }

    /// The sites that had anything alive then.
    pub fn reported_sites(&self) -> impl Iterator<Item = SiteId> {
        (0..).zip(&self.rows).filter(|(_, row)| row.reported != Counts::default()).map(|(site, _)| site)
    }

    /// The sites whose counts differ from what the last call gave.
    pub fn take_changes(&mut self) -> Vec<SiteCounts> {
        let mut changes = Vec::new();
        while let Some(site) = self.touched.pop() {
            let row = self.row(site);
            row.is_touched = false;
            if std::mem::replace(&mut row.reported, row.now) != row.now {
                changes.push(self.site(site));
            }
        }
        changes
    }
}
