//! What is found apart from the periodic review, and how it joins the diagnosis.

use leaktop_protocol::finding::{Diagnosis, Finding, Forecast, Note, Status, Verdict, Withdrawal};

use crate::ignores::Ignores;

/// Each source numbers its findings from here on, so that they can be listed together.
pub mod first_id {
    /// Growth that is about to fill a memory.
    pub const URGENT: u32 = 1 << 28;
    /// Device memory outside the allocator.
    pub const OUTSIDE: u32 = 2 << 28;
    /// The job's other processes.
    pub const JOB: u32 = 3 << 28;
}

/// What one source has found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conclusions {
    /// Leaks and suspects.
    pub findings: Vec<Finding>,
    /// Those that turned out to be none.
    pub withdrawn: Vec<Withdrawal>,
    /// Remarks.
    pub notes: Vec<Note>,
    /// When the confirmed ones fill their memory.
    pub full_in: Option<Forecast>,
}

impl Conclusions {
    pub(crate) fn join(self, diagnosis: &mut Diagnosis, ignores: &Ignores) {
        let mut is_growing = false;
        for finding in self.findings {
            if ignores.covers(&finding) {
                diagnosis.ignored.push(finding);
            } else if finding.status == Status::Suspected {
                diagnosis.suspects.push(finding);
            } else {
                if finding.status == Status::Growing {
                    is_growing = true;
                    diagnosis.growth_per_step.bytes += finding.growth_per_step.bytes;
                    diagnosis.growth_per_step.tensors += finding.growth_per_step.tensors;
                    diagnosis.growth_per_step.nodes += finding.growth_per_step.nodes;
                }
                let is_smaller = |other: &Finding| other.growth_per_step.bytes < finding.growth_per_step.bytes;
                let place = diagnosis.findings.iter().position(is_smaller).unwrap_or(diagnosis.findings.len());
                diagnosis.findings.insert(place, finding);
                diagnosis.verdict = Verdict::Leak;
            }
        }
        let forecasts = diagnosis.full_in.take().into_iter().chain(self.full_in.filter(|_| is_growing));
        diagnosis.full_in = forecasts.min_by(|a, b| a.seconds.total_cmp(&b.seconds));
        diagnosis.withdrawn.extend(self.withdrawn);
        diagnosis.withdrawn.sort_by_key(|withdrawal| withdrawal.step);
        diagnosis.notes.extend(self.notes);
    }
}
