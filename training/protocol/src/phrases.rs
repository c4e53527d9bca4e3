//! The phrases that the screen, the log and the reports all use for the protocol's values.

use std::fmt;

use crate::event::{DeviceSample, Ending, Sample};
use crate::finding::{Diagnosis, Finding, Forecast, Growth, Outcome, Status, Trial, Verdict};
use crate::site::list_places;
use crate::text::{UNKNOWN, count, counted, duration, short_bytes, signed_bytes, signed_count};

impl Growth {
    /// The one figure that says most: `+2.1 MiB/step`, or `+5 nodes/step` when the bytes are few.
    pub fn brief(&self) -> String {
        if self.bytes < 1024.0 && self.nodes > 0.0 {
            format!("{} nodes/step", signed_count(self.nodes))
        } else {
            format!("{}/step", signed_bytes(self.bytes))
        }
    }
}

impl fmt::Display for Growth {
    /// `+2.1 MiB, +3 tensors, +5 nodes per step`, without the figures that are zero.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counted = |rate: f64, noun| {
            let digits = signed_count(rate);
            (digits != "+0").then(|| format!("{digits} {noun}{}", if digits == "+1" { "" } else { "s" }))
        };
        let bytes = (self.bytes.abs() >= 0.5).then(|| signed_bytes(self.bytes));
        let parts: Vec<_> =
            [bytes, counted(self.tensors, "tensor"), counted(self.nodes, "node")].into_iter().flatten().collect();
        if parts.is_empty() { f.write_str("no growth") } else { write!(f, "{} per step", parts.join(", ")) }
    }
}

impl fmt::Display for Forecast {
    /// `cuda:0 full in ~9 min`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} full in ~{}", self.memory, duration(self.seconds))
    }
}

impl Diagnosis {
    /// The verdict in a few words: `LEAK +2.1 MiB/step, cuda:0 full in ~9 min`.
    pub fn headline(&self) -> String {
        let growing = self.findings.iter().any(|finding| finding.status == Status::Growing);
        match (self.verdict, self.suspects.first()) {
            (Verdict::Leak, _) if !growing => "LEAK, stopped by a fix".to_owned(),
            (Verdict::Leak, _) => match &self.full_in {
                Some(forecast) => format!("LEAK {}, {forecast}", self.growth_per_step.brief()),
                None => format!("LEAK {}", self.growth_per_step.brief()),
            },
            (_, Some(suspect)) => format!("SUSPECTED {}", suspect.growth_per_step.brief()),
            (Verdict::Healthy, None) => "HEALTHY".to_owned(),
            (Verdict::TooEarly, None) => "TOO EARLY to say".to_owned(),
        }
    }
}

impl Ending {
    /// `OUT OF MEMORY`.
    pub fn title(self) -> String {
        self.to_string().replace('-', " ").to_uppercase()
    }
}

impl Finding {
    /// Its sites, or that it has none.
    pub fn places(&self) -> String {
        if self.sites.is_empty() { "an unknown line".to_owned() } else { list_places(&self.sites) }
    }

    /// The advice without the change that ends it.
    pub fn explanation(&self) -> &str {
        let length = self.advice.len().checked_sub(self.change.len());
        length.and_then(|length| self.advice.get(..length)).unwrap_or(&self.advice).trim_end()
    }

    /// `detach, no_grad`, or `none`.
    pub fn safe_fixes(&self) -> String {
        let fixes: Vec<_> = self.fixes.iter().map(ToString::to_string).collect();
        if fixes.is_empty() { "none".to_owned() } else { fixes.join(", ") }
    }
}

impl Trial {
    /// `from step 181`, `steps 181-300`, or `at step 181` for a refusal.
    pub fn steps(&self) -> String {
        let from = count(self.step);
        match self.until_step {
            None => format!("from step {from}"),
            Some(until) if until == self.step => format!("at step {from}"),
            Some(until) => format!("steps {from}-{}", count(until)),
        }
    }

    /// `+2.1 MiB/step → +10 KiB/step`, once there is growth to compare.
    pub fn growth_change(&self) -> Option<String> {
        let after = self.growth_after.filter(|_| self.outcome != Outcome::Refused)?;
        let words = |growth: Growth| if growth == Growth::default() { growth.to_string() } else { growth.brief() };
        Some(format!("{} → {}", self.growth_before.map_or(UNKNOWN.to_owned(), words), words(after)))
    }

    /// `reclaimed 378 MiB`, or the nodes when the bytes are few. `None` when it freed nothing.
    pub fn reclaimed(&self) -> Option<String> {
        match (self.reclaimed_bytes, self.reclaimed_nodes) {
            (0, 0) => None,
            (..1024, nodes @ 1..) => Some(format!("reclaimed {}", counted(nodes, "node"))),
            (bytes, _) => Some(format!("reclaimed {}", short_bytes(bytes))),
        }
    }
}

impl DeviceSample {
    /// `tensors 842 MiB + cache 29 MiB + other 400 MiB = 1.2 GiB of 24 GiB`.
    fn sum(&self) -> String {
        let known = |bytes: Option<u64>| bytes.map_or(UNKNOWN.to_owned(), short_bytes);
        let mut sum = format!("tensors {} + cache {}", short_bytes(self.tensor_bytes), known(self.cache()));
        sum += &format!(" + other {}", known(self.other()));
        sum.extend(self.used.map(|used| format!(" = {}", short_bytes(used))));
        sum.extend(self.used.and(self.total).map(|total| format!(" of {}", short_bytes(total))));
        sum.extend(
            self.process.filter(|&own| Some(own) != self.used).map(|own| format!(", ours {}", short_bytes(own))),
        );
        sum
    }
}

impl Sample {
    /// How the memory of each accelerator, and then of the host, adds up: its name and the sum in words.
    pub fn memory_sums(&self) -> Vec<(String, String)> {
        let (host, accelerators): (Vec<_>, Vec<_>) = self.devices.iter().partition(|device| device.name == "cpu");
        let mut sums: Vec<_> = accelerators.iter().map(|device| (device.name.clone(), device.sum())).collect();
        let tensors = host.first().map_or(0, |device| device.tensor_bytes);
        let mut sum = format!("tensors {}", short_bytes(tensors));
        sum += &match self.rss {
            Some(rss) if rss >= tensors => {
                format!(" + other {} = RSS {}", short_bytes(rss - tensors), short_bytes(rss))
            }
            // Pages that were never written to are not resident.
            Some(rss) => format!(", RSS {}", short_bytes(rss)),
            None => format!(", RSS {UNKNOWN}"),
        };
        sum.extend(self.host_free.map(|free| format!(", {} free", short_bytes(free))));
        sums.push(("host".to_owned(), sum));
        sums
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_leaves_out_the_figures_that_are_zero() {
        let growth = Growth { bytes: 2.1 * 1_048_576.0, tensors: 1.0, nodes: 0.0 };
        assert_eq!(growth.to_string(), "+2.1 MiB, +1 tensor per step");
        assert_eq!(Growth::default().to_string(), "no growth");
    }
}
