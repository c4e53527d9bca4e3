//! The tables of ranks and of lanes, which the screen and the reports share.

use leaktop_protocol::event::Sample;
use leaktop_protocol::site::list_places;
use leaktop_protocol::text::{self, UNKNOWN};

use crate::comparison::{Comparison, Lane};
use crate::run::Run;
use crate::unit::Unit;

fn size(bytes: u64) -> String {
    Unit::Bytes.value(bytes as f64)
}

impl Run {
    /// The headings of [`Run::rank_cells`].
    pub const RANK_HEADINGS: [&str; 5] = ["ranks", "step", "memory", "verdict", "at"];

    /// This run's row in a table of ranks.
    pub fn rank_cells(&self) -> [String; 5] {
        let bytes = |last: &Sample| {
            if self.has_gaps { last.devices.first()?.requested.or(last.rss) } else { Some(last.bytes) }
        };
        let memory = self.last.as_ref().and_then(bytes).map_or(UNKNOWN.to_owned(), size);
        let place = self.leaks().next().map(|finding| list_places(&finding.sites)).unwrap_or_default();
        [self.name.clone(), text::count(self.steps()), memory, self.headline_without_forecast(), place]
    }
}

impl Comparison {
    /// The headings of [`Lane::cells`].
    pub const HEADINGS: [&str; 6] = ["lanes", "growth", "peak", "step time", "training", "result"];
}

impl Lane {
    /// This lane's row in the table of a comparison.
    pub fn cells(&self) -> [String; 6] {
        let known = |cell: Option<String>| cell.unwrap_or(UNKNOWN.to_owned());
        [
            self.name.clone(),
            known(self.growth_per_step.map(|growth| growth.brief())),
            known(self.true_peak_bytes.or(self.peak_bytes).map(size)),
            known(self.ms_per_step.map(|ms| Unit::Millis.value(ms))),
            self.training.clone(),
            self.result.clone(),
        ]
    }
}
