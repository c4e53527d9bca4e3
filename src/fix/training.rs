//! What a run has trained, step by step, so that two runs can be compared to the bit.

use std::collections::BTreeMap;

use leaktop_protocol::event::{Event, Sample};

/// The steps of one process in which backward ran.
#[derive(Clone, Debug, Default)]
struct Process {
    /// The step and the digest of the parameters, by the number of training steps so far. An edit can change how many
    /// steps an evaluation counts as, so the steps' own numbers would not line up.
    digests: BTreeMap<u64, (u64, String)>,
    idle_steps: u64,
    trained_steps: u64,
    backward_nodes: u64,
}

/// The processes of one run, in the order of the board.
#[derive(Clone, Debug, Default)]
pub struct Training(Vec<(Option<u32>, Process)>);

impl Training {
    pub fn observe(&mut self, run: usize, event: &Event) {
        if self.0.len() <= run {
            self.0.resize_with(run + 1, Default::default);
        }
        let (rank, process) = &mut self.0[run];
        match event {
            Event::Start(start) => *rank = start.rank,
            Event::Sample(Sample { backward_nodes: 0, .. }) => process.idle_steps += 1,
            Event::Sample(sample) => {
                process.trained_steps = sample.step.saturating_sub(process.idle_steps);
                process.backward_nodes += sample.backward_nodes;
                process.digests.extend(sample.digest.clone().map(|it| (process.trained_steps, (sample.step, it))));
            }
            _ => {}
        }
    }

    fn by_rank(&self) -> impl Iterator<Item = &Process> {
        let mut all: Vec<_> = self.0.iter().collect();
        all.sort_by_key(|(rank, _)| *rank);
        all.into_iter().map(|(_, process)| process)
    }

    /// For each step that both runs have a digest of: its number here, and whether the digests agree.
    fn compared<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (u64, bool)> {
        self.by_rank().zip(other.by_rank()).flat_map(|(own, theirs)| {
            own.digests.iter().filter_map(|(key, (step, digest))| Some((*step, theirs.digests.get(key)?.1 == *digest)))
        })
    }

    /// The first step after which the parameters differ from the other run's.
    pub fn first_difference(&self, other: &Self) -> Option<u64> {
        self.compared(other).filter(|(_, is_same)| !is_same).map(|(step, _)| step).min()
    }

    /// The same for a run that is under way, looking only at its latest digest. Ranks may yet join, so it takes one alone.
    pub fn has_diverged_from(&self, other: &Self) -> bool {
        let ([(_, own)], [(_, theirs)]) = (&self.0[..], &other.0[..]) else { return false };
        own.digests
            .last_key_value()
            .is_some_and(|(key, it)| theirs.digests.get(key).is_some_and(|other| other.1 != it.1))
    }

    /// Whether the parameters of any step can be compared.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.compared(other).next().is_some()
    }

    pub fn has_digests(&self) -> bool {
        self.by_rank().any(|process| !process.digests.is_empty())
    }

    pub fn trained_steps(&self) -> u64 {
        self.by_rank().map(|process| process.trained_steps).max().unwrap_or(0)
    }

    /// How many nodes all its backward passes have run.
    pub fn backward_nodes(&self) -> u64 {
        self.by_rank().map(|process| process.backward_nodes).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A digit is a training step with that digest, and a dot a step without backward.
    fn training(steps: &str) -> Training {
        let mut training = Training::default();
        for (step, sign) in (1..).zip(steps.chars()) {
            let digest = (sign != '.').then(|| sign.to_string());
            let sample = Sample { step, backward_nodes: digest.is_some().into(), digest, ..Sample::default() };
            training.observe(0, &Event::Sample(sample));
        }
        training
    }

    #[test]
    fn an_evaluation_that_counts_as_fewer_steps_is_no_difference() {
        assert_eq!(training("12...345").first_difference(&training("12.345")), None);
        assert_eq!(training("12...395").first_difference(&training("12.345")), Some(7));
        assert!(training("129").has_diverged_from(&training("1.2345")));
        assert!(!training("...").overlaps(&training("123")));
    }
}
